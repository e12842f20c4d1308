"""Wraps each of Airflow's modules as it is imported, so that a process pays for what it uses."""

import importlib
import pkgutil
import threading
import time
from types import ModuleType
from typing import Any

import wrapt

from podlight_airflow import versions
from podlight_airflow.guard import suppress_errors, warn

HELLO_SECONDS = 60
"""An agent that starts later may find the first announcement rotated away."""

_COMPONENTS = {"scheduler_command": "scheduler", "triggerer_command": "triggerer"}
_attached: set[str] = set()
announced: set[str] = set()
"""The component that this process runs, once the plugin has announced itself on its console."""


def register_hooks() -> None:
    """Ask to be called for each module that we wrap."""
    hooks = versions.list_hooks()
    for name in hooks:
        wrapt.register_post_import_hook(_attach, name)
    if not hooks and _is_enabled():
        _warn_unrecognised()


def handles_tasks() -> bool:
    """Whether tasks that this process starts will print through the plugin, and so be masked."""
    return is_attached(next(iter(versions.list_hooks())))


def is_attached(name: str) -> bool:
    """Whether one of the modules that we wrap was recognised. This imports it."""
    importlib.import_module(name)
    return name in _attached


def attach_command(module: ModuleType) -> None:
    """Make the scheduler, the triggerer or a worker announce the plugin as it starts."""
    from podlight_airflow.console import write_hello

    component = _COMPONENTS.get(module.__name__.rpartition(".")[2], "worker")

    def repeat() -> None:
        while True:
            time.sleep(HELLO_SECONDS)
            write_hello(component)

    def run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        with suppress_errors("announce the plugin"):
            if handles_tasks():
                write_hello(component)
                announced.add(component)
                threading.Thread(target=repeat, name="podlight-hello", daemon=True).start()
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, component, run)


def hide_workload_token(module: Any) -> None:
    """Airflow 3.0 and 3.1 log a whole workload, and with it the task's token for their API."""
    module.ExecuteTask.model_fields["token"].repr = False


def _attach(module: ModuleType) -> None:
    try:
        if _is_enabled():
            # Each of these checks all that it needs before it changes anything.
            hook = versions.list_hooks()[module.__name__]
            pkgutil.resolve_name(f"podlight_airflow.{hook}")(module)
            _attached.add(module.__name__)
    except Exception:
        _warn_unrecognised()


def _is_enabled() -> bool:
    from podlight_airflow.settings import is_enabled

    return is_enabled()


def _warn_unrecognised() -> None:
    warn(
        f"the plugin does not recognise the internals of Airflow {versions.version_text()} and"
        " leaves them as they are; see whether a newer Podlight supports this version"
    )
