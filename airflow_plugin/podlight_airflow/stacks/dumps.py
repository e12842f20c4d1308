"""Gets stacks from `faulthandler` where no Python code can run: in a crash, or without the GIL.

The signal that asks for a dump goes to the sampler's thread alone, so it interrupts no call of the
task's. It is one that is ignored by default, so it is harmless if the task resets its handlers.
"""

import faulthandler
import functools
import os
import re
import signal
from typing import Any

from podlight_airflow.stacks.buffer import ThreadSample, libc

SIGNAL = int(signal.SIGURG)
FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)

_MAX_DUMP_BYTES = 1 << 20
_THREAD = re.compile(r"^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n)*)", re.M)
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.M)


def install_handlers(fd: int) -> bool:
    """In the task: dump to *fd* on those signals that nothing handles. Whether `SIGNAL` is one."""
    with open("/proc/self/status", "rb") as file:
        masks = re.findall(rb"Sig(?:Ign|Cgt):\s+(\w+)", file.read())
    taken = int(masks[0], 16) | int(masks[1], 16)
    # A Java virtual machine, for one, handles SIGSEGV in its ordinary work.
    if not any(taken >> (number - 1) & 1 for number in FATAL_SIGNALS):
        _enable_until_task_does(fd)
    if taken >> (SIGNAL - 1) & 1:
        return False
    faulthandler.register(SIGNAL, fd)
    return True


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
    if fatal != bool(found):
        return []
    os.ftruncate(fd, 0)
    threads: list[ThreadSample] = []
    for title, ident, lines in _THREAD.findall(last):
        frames = tuple(
            (_unescape(path), _unescape(name), int(line))
            for path, line, name in _FRAME.findall(lines)
        )
        if title == "Thread":
            threads.append(ThreadSample(int(ident, 16), 0, 0, frames))
        elif fatal:
            threads.insert(0, ThreadSample(int(ident, 16), 0, 1, frames))
    return threads


def _unescape(name: str) -> str:
    decoded = name.encode().decode("unicode_escape", errors="replace")
    return decoded.encode(errors="replace").decode()
