"""Starts threads that stay the operating system's own when gevent or eventlet patches Python.

A greenlet in their place would block every other one while it reads a pipe, would not run while
a task computes, and would be copied into each forked process.
"""

import _thread
from collections.abc import Callable
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from typing import Any

# A second instance of the built-in module, which nothing has patched.
_unpatched: Any = module_from_spec(BuiltinImporter.find_spec("_thread"))  # type: ignore[arg-type]
BuiltinImporter.exec_module(_unpatched)

create_lock: Callable[[], _thread.LockType] = _unpatched.allocate_lock
create_reentrant_lock: Callable[[], Any] = _unpatched.RLock
get_ident: Callable[[], int] = _unpatched.get_ident


class Latch:
    """Lets one thread wait until another says that something has happened."""

    def __init__(self) -> None:
        self._lock = create_lock()
        self._lock.acquire()

    def set(self) -> None:
        """Call it once."""
        self._lock.release()

    def wait(self, seconds: float) -> bool:
        """Whether it was set within *seconds*."""
        if is_set := self._lock.acquire(timeout=seconds):
            self._lock.release()
        return is_set


def start_thread(function: Callable[[], None]) -> Latch:
    """Run *function* in a daemon thread. The latch is set when it returns."""
    done = Latch()

    def run() -> None:
        try:
            function()
        finally:
            done.set()

    _unpatched.start_new_thread(run, ())
    return done
