"""This module defines what every store offers to readers. It needs only the base install."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlencode

from podlight.model.lines import CONTINUES

SECOND = 1_000_000_000
CLOCK_SKEW = 300 * SECOND
"""How far a node's clock may be from the reader's."""
_LONGEST_JOINED = 4 << 20

Match = Mapping[str, str]
"""Indexed names, and the exact value of each. An empty value means that the line has none."""


class LineSource(NamedTuple):
    """These indexed values say what printed a line."""

    cluster: str
    install: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: str
    try_number: str
    loop: str
    component: str
    pod: str
    container: str

    @classmethod
    def from_fields(cls, fields: Mapping[str, str]) -> "LineSource":
        return cls(*(fields.get(name, "") for name in cls._fields))


class StoredLine(NamedTuple):
    """This is one entry as a store returns it."""

    time: int
    """Unix nanoseconds."""
    text: str
    source: LineSource


def make_lines(rows: Iterable[tuple[int, str, LineSource]]) -> Iterator[StoredLine]:
    """Return *rows* as lines, in a third of the time that calling `StoredLine` on each takes."""
    return map(tuple.__new__, repeat(StoredLine), rows)


class StoreLink(NamedTuple):
    """This is a page of a store's own web interface."""

    name: str
    url: str

    @classmethod
    def build(cls, name: str, base: str, path: str, query: dict[str, str]) -> "StoreLink":
        return cls(name, f"{base.rstrip('/')}{path}?{urlencode(query, quote_via=quote)}")


class StoreReader(Protocol):
    """A reader reads one store. A range excludes its end. A failure is a `PodlightError`."""

    name: str
    """The store and its address, safe to show."""

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        """Yield the matching entries, oldest first and each once. A split line stays in parts.

        With *containing*, the store gives only the entries that hold one of those texts.
        """

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        """Return the last matching entry, or one near it."""

    def link(self, match: Match, start: int, end: int | None) -> StoreLink | None:
        """Return a page that shows those entries, if one is set. With no *end*, it goes to now."""
        return None


def is_match(fields: Mapping[str, str], match: Match) -> bool:
    return all(fields.get(name, "") == value for name, value in match.items())


def drop_repeats(lines: Iterable[StoredLine]) -> Iterator[StoredLine]:
    """Yield *lines*, which are in order of time, less the copies that a resent request leaves."""
    first, time = None, -1
    seen: set[StoredLine] = set()
    for line in lines:
        if line.time != time:
            first, time = line, line.time
            if seen:
                seen = set()
        elif line == first or line in seen:
            continue
        else:
            seen.add(line)
        yield line


def batch_lines(lines: Iterable[StoredLine], characters: int) -> Iterator[list[StoredLine]]:
    """Yield *lines* in lists of about that many *characters*. A failure follows the last list."""
    batch, size = [], 0
    try:
        for line in lines:
            batch.append(line)
            size += len(line.text) + 32
            if size >= characters:
                yield batch
                batch, size = [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def join_parts(lines: Iterable[StoredLine], keep_unfinished: bool = True) -> Iterator[StoredLine]:
    """Yield *lines* with each split line joined, up to 4 MiB: past that, it keeps its mark."""
    begun: dict[LineSource, tuple[int, list[str], int]] = {}
    for line in lines:
        continues = line.text.endswith(CONTINUES)
        if not continues and not (begun and line.source in begun):
            yield line
            continue
        time, parts, size = begun.pop(line.source, (line.time, [], 0))
        size += len(line.text)
        if continues and size < _LONGEST_JOINED:
            parts.append(line.text.removesuffix(CONTINUES))
            begun[line.source] = time, parts, size
        else:
            yield StoredLine(time, "".join([*parts, line.text]), line.source)
    if keep_unfinished:
        for source, (time, parts, _) in begun.items():
            yield StoredLine(time, "".join([*parts, CONTINUES]), source)
