"""This module reads a growing log again and again, fetching little more than what is new."""

import heapq
from collections.abc import Iterator

from podlight.stores.reading import SECOND, Match, StoredLine, StoreReader

_OVERLAP = 30 * SECOND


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

    def poll(self, end: int) -> Iterator[StoredLine]:
        """Yield the lines before *end* that no poll has given yet. After a failure, poll again."""
        recent, seen = self._recent, self._seen
        for line in self._reader.read(self._match, self._start, end):
            if (key := hash(line)) in seen:
                continue
            while recent and recent[0][0] < line.time:
                if len(recent) < self._overlap_lines and recent[0][0] >= line.time - _OVERLAP:
                    break
                time, forgotten = heapq.heappop(recent)
                seen.discard(forgotten)
                self._start = time + 1
            heapq.heappush(recent, (line.time, key))
            seen.add(key)
            yield line
