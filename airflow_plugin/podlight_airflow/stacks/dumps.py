"""Gets stacks from `faulthandler` where no Python code can run: in a crash, or without the GIL.

The signal that asks for a dump goes to the sampler's thread alone, so it interrupts no call of the
task's. It is one that is ignored by default, so it is harmless if the task resets its handlers.
"""

import ctypes
import faulthandler
import functools
import os
import re
import signal
import struct
from typing import Any

from podlight_airflow.stacks.buffer import ThreadSample, libc

SIGNAL = int(signal.SIGURG)
FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)

_SIGACTION = struct.Struct("P128xi12x")
_SA_SIGINFO = 4
_MAX_DUMP_BYTES = 1 << 20
_THREAD = r"(?m)^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n)*)"
_FRAME = r'(?m)^  File "(.*)", line (\d{1,9}) in (.*)$'
"""These are compiled when first used, which in most tasks is never."""


def install_handlers(fd: int) -> bool:
    """In the task: dump to *fd* in a crash, and on `SIGNAL` if that is free. Return whether."""
    if not faulthandler.is_enabled() and all(map(_may_precede, FATAL_SIGNALS)):
        _enable_until_task_does(fd)
    if _read_action(SIGNAL)[0] != signal.SIG_DFL:
        return False
    faulthandler.register(SIGNAL, fd)
    return True


def _may_precede(number: int) -> bool:
    """`faulthandler` passes a signal on to the handler before it, such as Airflow's for SIGSEGV.

    It does so without the fault's address, which a Java virtual machine needs in its ordinary work.
    """
    handler, flags = _read_action(number)
    is_pythons = callable(signal.getsignal(number)) and not flags & _SA_SIGINFO
    return handler == signal.SIG_DFL or is_pythons


def _read_action(number: int) -> tuple[int, ...]:
    """A signal's handler and flags. `signal.getsignal` knows nothing of a native library's."""
    action = ctypes.create_string_buffer(_SIGACTION.size)
    libc.sigaction(int(number), None, action)
    return _SIGACTION.unpack(action.raw)


def _enable_until_task_does(fd: int) -> None:
    """The task finds `faulthandler` disabled, and has it to itself once it enables it."""
    enable, is_ours = faulthandler.enable, True
    enable(fd)

    @functools.wraps(enable)
    def enable_for_task(*args: Any, **kwargs: Any) -> None:
        nonlocal is_ours
        enable(*args, **kwargs)
        is_ours = False

    def hide(function: Any) -> Any:
        return functools.wraps(function)(lambda: not is_ours and function())

    faulthandler.enable = enable_for_task
    faulthandler.is_enabled = hide(faulthandler.is_enabled)
    faulthandler.disable = hide(faulthandler.disable)


def request_dump(pid: int, sampler: int) -> bool:
    """Whether the signal was sent. It is not if the task runs as another user."""
    return hasattr(libc, "tgkill") and not libc.tgkill(pid, sampler, SIGNAL)


def take_dump(fd: int, fatal: bool = False) -> list[ThreadSample]:
    """Return and delete the last dump's threads: the crashed one first, or all but the sampler."""
    size = os.fstat(fd).st_size
    text = os.pread(fd, _MAX_DUMP_BYTES, max(size - _MAX_DUMP_BYTES, 0)).decode(errors="replace")
    _, found, last = text.rpartition("Fatal Python error")
    if found and not fatal:
        return []
    os.ftruncate(fd, 0)
    if fatal and not found:
        return []
    threads: list[ThreadSample] = []
    for title, ident, lines in re.findall(_THREAD, last):
        frames = tuple(
            (_unescape(path), _unescape(name), int(line))
            for path, line, name in re.findall(_FRAME, lines)
        )
        if title == "Thread":
            threads.append(ThreadSample(int(ident, 16), 0, 0, frames))
        elif fatal:
            threads.insert(0, ThreadSample(int(ident, 16), 0, 1, frames))
    return threads


def _unescape(name: str) -> str:
    decoded = name.encode().decode("unicode_escape", errors="replace")
    return decoded.encode(errors="replace").decode()
