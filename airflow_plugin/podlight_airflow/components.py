"""Announces the plugin on the consoles that many attempts share."""

import threading
import time
from types import ModuleType
from typing import Any

import wrapt

from podlight_airflow.console import say_hello
from podlight_airflow.guard import suppress_errors
from podlight_airflow.hooks import handles_tasks

HELLO_SECONDS = 60
"""An agent that starts later may find the first announcement rotated away."""


def attach_scheduler(module: ModuleType) -> None:
    _announce_in(module, "scheduler")


def attach_triggerer(module: ModuleType) -> None:
    _announce_in(module, "triggerer")


def attach_worker(module: ModuleType) -> None:
    _announce_in(module, "worker")


def _announce_in(module: ModuleType, component: str) -> None:
    """Wrap the function of the `airflow` command that has the component's name."""

    def repeat() -> None:
        while True:
            time.sleep(HELLO_SECONDS)
            say_hello(component)

    def run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        with suppress_errors("announce the plugin"):
            if handles_tasks():
                say_hello(component)
                threading.Thread(target=repeat, name="podlight-hello", daemon=True).start()
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, component, run)
