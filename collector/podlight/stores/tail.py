"""This module reads a growing log again and again, fetching little more than what is new."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from podlight.stores.reading import SECOND, Match, StoredLine, StoreReader, batch_lines

_OVERLAP = 30 * SECOND
_BATCH_CHARACTERS = 256 * 1024


class Tail:
    """Lines can reach a store out of order, so each poll goes back over the end of the last.

    That overlap is the newest 30 seconds of the log, but at most *overlap_lines* lines.
    """

    def __init__(self, reader: StoreReader, match: Match, start: int, overlap_lines: int) -> None:
        self._reader = reader
        self._match = match
        self._start = start
        self._overlap_lines = overlap_lines
        self._recent: list[tuple[int, int]] = []  # A heap of times, each with its line's hash.
        self._seen: set[int] = set()
        self._newest = 0

    def poll(self, end: int) -> Iterator[StoredLine]:
        """Yield the lines before *end* that no poll has given yet. After a failure, poll again."""
        return chain.from_iterable(self.poll_batches(end))

    def poll_batches(self, end: int) -> Iterator[list[StoredLine]]:
        """As `poll`, with the lines in lists. None is empty."""
        lines = self._reader.read(self._match, self._start, end)
        for batch in batch_lines(lines, _BATCH_CHARACTERS):
            if batch[0].time <= self._newest:
                batch = [line for line in batch if hash(line) not in self._seen]
            if batch:
                self._remember(batch)
                yield batch

    def _remember(self, batch: list[StoredLine]) -> None:
        """The overlap always holds every line of the newest time, as more may come with it."""
        self._newest = max(self._newest, batch[-1].time)
        last_time = bisect_left(batch, batch[-1].time, key=attrgetter("time"))
        if skipped := max(0, min(last_time, len(batch) - self._overlap_lines)):
            self._start = max(self._start, batch[skipped - 1].time + 1)
        recent, seen = self._recent, self._seen
        for line in batch[skipped:]:
            while recent and recent[0][0] < line.time:
                if len(recent) < self._overlap_lines and recent[0][0] >= line.time - _OVERLAP:
                    break
                time, forgotten = heapq.heappop(recent)
                seen.discard(forgotten)
                self._start = max(self._start, time + 1)
            heapq.heappush(recent, (line.time, key := hash(line)))
            seen.add(key)
