"""Bounds the facts in memory. After an outage, every agent sends its backlog at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ByteLimiter:
    def __init__(self, size_bytes: int, patience_seconds: float) -> None:
        self._free = size_bytes
        self._patience_seconds = patience_seconds
        self._freed = threading.Condition()

    @contextmanager
    def take(self, size_bytes: int) -> Iterator[bool]:
        """Hold that much for the block. False means that it did not become free in time."""
        with self._freed:
            granted = self._freed.wait_for(lambda: self._free >= size_bytes, self._patience_seconds)
            taken = size_bytes if granted else 0
            self._free -= taken
        try:
            yield granted
        finally:
            with self._freed:
                self._free += taken
                self._freed.notify_all()
