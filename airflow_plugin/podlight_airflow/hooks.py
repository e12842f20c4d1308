"""Wraps each of Airflow's modules as it is imported, so that a process pays for what it uses."""

import importlib
import pkgutil
from types import ModuleType

import wrapt

from podlight_airflow import versions
from podlight_airflow.guard import warn

_attached: set[str] = set()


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
    from podlight_airflow.settings import get_settings

    return get_settings().enabled


def _warn_unrecognised() -> None:
    warn(
        f"the plugin does not recognise the internals of Airflow {versions.version_text()} and"
        " leaves them as they are; see whether a newer Podlight supports this version"
    )
