"""Lets a scrape go first. Threads share one interpreter, and a busy exporter would slow it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 1.0


class Precedence:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._free = threading.Event()
        self._free.set()

    @contextmanager
    def take(self) -> Iterator[None]:
        """One block at a time. Even garbage is not collected, which can take as long again."""
        with self._turn:
            self._free.clear()
            gc.disable()
            try:
                yield
            finally:
                gc.enable()
                self._free.set()

    def give_way(self) -> None:
        """Wait for such a block to end, but not for long."""
        if not self._free.is_set():
            self._free.wait(PATIENCE_SECONDS)
