"""Starts threads that stay the operating system's own when gevent or eventlet patches Python.

A greenlet in their place would block every other one while it reads a pipe, would not run while
a task computes, and would be copied into each forked process.
"""

import _thread
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from itertools import chain, starmap
from types import FrameType
from typing import Any

# A second instance of the built-in module, which nothing has patched.
_unpatched: Any = module_from_spec(BuiltinImporter.find_spec("_thread"))  # type: ignore[arg-type]
BuiltinImporter.exec_module(_unpatched)

create_lock: Callable[[], _thread.LockType] = _unpatched.allocate_lock
create_reentrant_lock: Callable[[], Any] = _unpatched.RLock
get_ident: Callable[[], int] = _unpatched.get_ident

read_all_frames = sys._current_frames
_running: set[int] = set()
os.register_at_fork(after_in_child=_running.clear)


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


def start_thread(function: Callable[[], None], setup: Iterable[object] = ()) -> Latch:
    """Run *function* in a daemon thread. The latch is set when it returns.

    The thread consumes *setup* first, before it runs any Python code.
    """
    done = Latch()

    def run() -> None:
        _running.add(get_ident())
        try:
            function()
        finally:
            _running.discard(get_ident())
            done.set()

    if sys._current_frames is read_all_frames:
        sys._current_frames = _read_other_frames
    _unpatched.start_new_thread(list, (chain(setup, starmap(run, [()])),))
    return done


def _read_other_frames() -> dict[int, FrameType]:
    """`sys._current_frames` without our threads, which `threading` does not list.

    Code that prints every thread's stack, as Airflow 2 does on SIGUSR2, fails on such a thread.
    """
    frames = read_all_frames()
    frames[get_ident()] = sys._getframe(1)
    return {
        ident: frame
        for ident, frame in frames.items()
        if ident not in _running and frame.f_globals is not globals()
    }
