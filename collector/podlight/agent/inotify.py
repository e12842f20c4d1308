"""Binds Linux's inotify.

The packages for it import `ctypes.util` or `asyncio`, which take more than 2 MiB on every node.
"""

import ctypes
import io
import os
import struct
from enum import IntEnum
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
_HEAD = struct.Struct("iIII")


class Mask(IntEnum):
    """These are the `IN_` constants of `inotify(7)`."""

    MODIFY = 0x2
    ATTRIB = 0x4
    MOVED_FROM = 0x40
    MOVED_TO = 0x80
    CREATE = 0x100
    DELETE = 0x200
    Q_OVERFLOW = 0x4000
    IGNORED = 0x8000
    ONLYDIR = 0x1000000
    ISDIR = 0x40000000
    ONESHOT = 0x80000000


class InotifyEvent(NamedTuple):
    """This says what happened to a watched path or, with a name, to an entry of that folder."""

    watch: int
    mask: int
    name: str


class Inotify(io.FileIO):
    """This is one inotify instance. It never blocks: poll it as any other file."""

    def __init__(self) -> None:
        super().__init__(_check(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)))

    def add_watch(self, path: str, mask: int) -> int:
        return _check(_libc.inotify_add_watch(self.fileno(), os.fsencode(path), mask))

    def remove_watch(self, watch: int) -> None:
        _check(_libc.inotify_rm_watch(self.fileno(), watch))

    def read_events(self) -> list[InotifyEvent]:
        """Return the events that wait, up to a megabyte of them."""
        data, at, events = self.read(1 << 20) or b"", 0, []
        while at < len(data):
            watch, mask, _, size = _HEAD.unpack_from(data, at)
            at += _HEAD.size + size
            events.append(
                InotifyEvent(watch, mask, os.fsdecode(data[at - size : at].rstrip(b"\0")))
            )
        return events


def _check(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
