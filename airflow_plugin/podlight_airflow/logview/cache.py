"""Caches the logs being viewed, since Airflow's page asks for a whole log every three seconds.

No cached log is ever final: each request fetches what is new, and one that is a minute old is read
again, for the sake of lines that reached the store long after newer ones.
"""

import os
import tempfile
import threading
import time
import weakref
import zlib
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, groupby, islice, repeat
from operator import attrgetter
from typing import NamedTuple

import msgspec

from podlight.model.errors import PodlightError
from podlight.stores.reading import LineSource, Match, StoredLine, StoreReader, make_lines
from podlight.stores.tail import Tail

MAX_LOGS = 64
MAX_LOG_BYTES = 128 << 20
MAX_TOTAL_BYTES = 512 << 20
LIFETIME_SECONDS = 60.0
IDLE_TIMEOUT_SECONDS = 8.0
"""How long a request waits for a store that sends nothing."""
TOTAL_TIMEOUT_SECONDS = 60.0
_OVERLAP_LINES = 100
_decode = msgspec.msgpack.Decoder(tuple[list[int], list[str], list[tuple[int, int]]]).decode
"""A block: its times, its texts, and each source's number with how many lines in a row it has."""


class _Block(NamedTuple):
    """Where some compressed lines are in the file, and the time of the newest."""

    offset: int
    size: int
    newest: int


class LineFile:
    """Lines in a temporary file, so that a log of any length takes little memory.

    One thread appends while others read. The file is deleted when none of them holds it.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives any block)
        weakref.finalize(self, self._file.close)
        self._sources: dict[LineSource, int] = {}
        self._blocks: list[_Block] = []
        self.size = 0
        """In bytes, on disk."""

    @property
    def newest(self) -> int:
        """The time of the latest line that can be read, or zero."""
        return self._blocks[-1].newest if self._blocks else 0

    def append(self, lines: list[StoredLine]) -> None:
        """Add some lines, which are in order of time and no older than those in the file."""
        times, texts, sources = zip(*lines, strict=True)
        numbers = [
            (self._sources.setdefault(source, len(self._sources)), len(list(same)))
            for source, same in groupby(sources)
        ]
        block = zlib.compress(msgspec.msgpack.encode((times, texts, numbers)), 1)
        self._file.write(block)
        self._file.flush()
        self._blocks.append(_Block(self.size, len(block), times[-1]))
        self.size += len(block)

    def read(self, after: int, until: int) -> Iterator[StoredLine]:
        """The lines newer than *after*, up to and including the time *until*."""
        blocks = [block for block in self._blocks.copy() if block.newest > after]
        return chain.from_iterable(self._read_block(block, after, until) for block in blocks)

    def _read_block(self, block: _Block, after: int, until: int) -> Iterator[StoredLine]:
        data = zlib.decompress(os.pread(self._file.fileno(), block.size, block.offset))
        (times, texts, numbers), known = _decode(data), list(self._sources)
        sources = chain.from_iterable(repeat(known[number], count) for number, count in numbers)
        rows = zip(times, texts, sources, strict=True)
        return make_lines(islice(rows, bisect_right(times, after), bisect_right(times, until)))


class CachedLog:
    """The lines of one search. A thread fetches them, so that no store can hang a request."""

    def __init__(self, reader: StoreReader, match: Match, start: int) -> None:
        self._reader = reader
        self._match = match
        self._start = start
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._tail: Tail | None = None
        self._expires = self._last_line_at = self._began = 0.0
        self._problem = ""
        self.lines = LineFile()

    def refresh(self, end: int) -> str:
        """Fetch the lines before *end*, or join a fetch that is under way.

        Waits while that makes progress, and returns why the lines may be behind, if they may.
        """
        with self._lock:
            if self._idle.is_set():
                self._began = self._last_line_at = time.monotonic()
                threading.Thread(target=self._fetch, args=(end,), daemon=True).start()
                self._idle.clear()
        while True:
            deadline = min(
                self._last_line_at + IDLE_TIMEOUT_SECONDS, self._began + TOTAL_TIMEOUT_SECONDS
            )
            left = deadline - time.monotonic()
            if self._idle.wait(max(left, 0)):
                return self._problem
            if left <= 0:
                return f"{self._reader.name} is slow to answer; reload to see more"

    def _fetch(self, end: int) -> None:
        problem = ""
        try:
            self._check_size(self.lines)
            is_fresh = time.monotonic() < self._expires
            if not (self._tail and is_fresh and self._extend(self._tail, self.lines, end)):
                self._reload(end)
        except PodlightError as error:
            problem = str(error)
        except Exception as error:
            self._tail = None
            cause = getattr(error, "strerror", None) or type(error).__name__
            problem = f"could not read the log from {self._reader.name}: {cause}"
        with self._lock:
            self._problem = problem
            self._idle.set()

    def _reload(self, end: int) -> None:
        """The old lines stay on view until the new are complete. A first read shows as it grows."""
        tail, lines = Tail(self._reader, self._match, self._start, _OVERLAP_LINES), LineFile()
        self._tail = None
        if not self.lines.size:
            self._tail, self.lines = tail, lines
        try:
            self._extend(tail, lines, end)
        finally:
            now = time.monotonic()
            # A log that is slow to read is read again less often.
            self._expires = now + LIFETIME_SECONDS * max(1, (now - self._began) / 3)
        self._tail, self.lines = tail, lines

    def _extend(self, tail: Tail, lines: LineFile, end: int) -> bool:
        """Append the new lines. False if one belongs before those that are there."""
        for batch in tail.poll_batches(end):
            batch.sort(key=attrgetter("time"))
            if batch[0].time < lines.newest:
                return False
            self._last_line_at = time.monotonic()
            lines.append(batch)
            self._check_size(lines)
        return True

    def _check_size(self, lines: LineFile) -> None:
        if lines.size > MAX_LOG_BYTES:
            raise PodlightError("this log is too long to show whole; `podlight logs` prints it all")


class LogCache:
    """Keeps the most recently viewed logs, within a number and a size."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logs: OrderedDict[object, CachedLog] = OrderedDict()

    def get(self, reader: StoreReader, match: Match, start: int) -> CachedLog:
        key = (reader, start, *match.items())
        with self._lock:
            log = self._logs.pop(key, None) or CachedLog(reader, match, start)
            while (
                len(self._logs) >= MAX_LOGS
                or sum(one.lines.size for one in self._logs.values()) > MAX_TOTAL_BYTES
            ):
                self._logs.popitem(last=False)
            self._logs[key] = log
        return log
