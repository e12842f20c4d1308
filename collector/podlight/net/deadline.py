"""This module gives a whole HTTP request one deadline, where urllib3 times each read alone."""

import http.client
import io
import socket
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

_RENEWAL_BYTES = 1 << 20
_TLS_RECORD_BYTES = 16 << 10


class Deadline:
    """It limits the time that one request may take, from connecting to the reply's last byte.

    For a *streamed* reply, only the time spent waiting for the server counts, and the limit applies
    afresh after each MiB. A long reply or a slow consumer is then no failure, but a trickle is.
    """

    def __init__(self, seconds: float, streamed: bool) -> None:
        self._seconds = seconds
        self._streamed = streamed
        self._ends_at = time.monotonic() + seconds
        self._paused_at = 0.0
        self._received = 0

    def check(self) -> float:
        """Return the seconds that are left, or raise `TimeoutError`."""
        if (left := self._ends_at - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        return left

    def pace(self, body: bytes) -> Iterator[bytes]:
        """Yield *body* in TLS records, since a TLS socket applies its time-out to each record."""
        for start in range(0, len(body), _TLS_RECORD_BYTES):
            self.check()
            yield body[start : start + _TLS_RECORD_BYTES]

    def receive(self, sock: socket.socket, raw: io.RawIOBase, buffer: Any) -> int:
        if self._paused_at:
            self._ends_at += time.monotonic() - self._paused_at
        sock.settimeout(self.check())
        count = raw.readinto(buffer) or 0
        if self._streamed:
            self._paused_at = time.monotonic()
            self._received += count
            if self._received >= _RENEWAL_BYTES:
                self._received, self._ends_at = 0, self._paused_at + self._seconds
        return count


CURRENT: ContextVar[Deadline] = ContextVar("deadline")
"""The deadline of the request that this thread is making."""


class _DeadlineReader(io.RawIOBase):
    def __init__(self, sock: socket.socket, raw: io.RawIOBase) -> None:
        self._sock = sock
        self._raw = raw
        self._deadline = CURRENT.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._deadline.receive(self._sock, self._raw, buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _HttpPool(HTTPConnectionPool):
    class ConnectionCls(HTTPConnection):
        response_class = _DeadlineResponse


class _HttpsPool(HTTPSConnectionPool):
    class ConnectionCls(HTTPSConnection):
        response_class = _DeadlineResponse


POOL_CLASSES = {"http": _HttpPool, "https": _HttpsPool}
"""A `PoolManager` with these as its `pool_classes_by_scheme` reads within `CURRENT`."""
