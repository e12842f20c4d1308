"""Finds what a thread waits on, from inside its process: a non-dumpable one hides this from all."""

import ctypes
import os
import socket
import struct
from contextlib import suppress

from podlight_airflow.stacks.buffer import libc

_MAX_FDS = 4096
_SO_PEERNAME = 28
_ESTABLISHED, _SYN_SENT = 1, 2
_TCP_INFO = struct.Struct("B43xI4xI")
"""The state, and the milliseconds since data was last sent and last received."""
_NOT_ON_SOCKETS = ("futex", "nanosleep", "do_wait", "pipe")


def describe_wait(native_id: int) -> tuple[str, str]:
    """Return the kernel function in which a thread sleeps, and the peer that it waits for."""
    function = _read(f"/proc/self/task/{native_id}/wchan")
    if any(name in function for name in _NOT_ON_SOCKETS):
        return function, ""
    connections = []
    with suppress(OSError):
        fds = map(int, os.listdir("/proc/self/fd")[:_MAX_FDS])
        connections = [found for fd in fds if (found := _describe_connection(fd))]
    # An event loop also sleeps for its timers, whatever connections it keeps open.
    if function in ("", "0", "ep_poll", "do_epoll_wait"):
        connections = [one for one in connections if not one[0]]
    # A non-dumpable process may not read even its own system call's arguments. But the socket
    # that a thread waits on is as a rule the one that was used last.
    return function, min(connections, key=lambda one: (one[1], one[0]))[2] if connections else ""


def _describe_connection(fd: int) -> tuple[bool, int, str] | None:
    """Whether the peer has answered, the milliseconds since the last use, and the peer."""
    info = _get_option(fd, socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    if not info or info[0] not in (_ESTABLISHED, _SYN_SENT):
        return None
    state, sent, received = _TCP_INFO.unpack(info)
    # Unlike getpeername, this answers while the socket connects. It takes only the exact size.
    if peer := _get_option(fd, socket.SOL_SOCKET, _SO_PEERNAME, 28):
        host = f"[{socket.inet_ntop(socket.AF_INET6, peer[8:24])}]"
    elif peer := _get_option(fd, socket.SOL_SOCKET, _SO_PEERNAME, 16):
        host = socket.inet_ntop(socket.AF_INET, peer[4:8])
    else:
        return None
    address = f"{host}:{int.from_bytes(peer[2:4])}"
    if state == _SYN_SENT:
        return False, 0, address
    return received < sent, min(sent, received), address


def _get_option(fd: int, level: int, name: int, size: int) -> bytes:
    """A `socket` object for the task's descriptor could change its mode, or close it."""
    value, length = ctypes.create_string_buffer(size), ctypes.c_uint(size)
    failed = libc.getsockopt(fd, level, name, value, ctypes.byref(length))
    return b"" if failed else value.raw


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode()
    except OSError:
        return ""
