"""This module finds the lines that hold a text. A store narrows them, and a reader checks each."""

import heapq
import json
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter

from podlight.config.settings import Settings
from podlight.model.log_format import format_text
from podlight.stores.readers import choose_store, open_reader
from podlight.stores.reading import Match, StoredLine, StoreReader
from podlight.stores.records import parse_records

MAX_PAGE_LINES = 5000


def search_lines(
    reader: StoreReader, match: Match, text: str, start: int, end: int
) -> Iterator[StoredLine]:
    """Yield the matching lines that show *text*, oldest first. Case counts."""
    return keep_showing(reader.read(match, start, end, list_spellings(text)), text)


def list_spellings(text: str) -> tuple[str, ...]:
    """Return the forms in which a stored line can hold *text*: as it is, or in a JSON record.

    A record keeps an exception's type apart from its message, and a field's name from its value.
    """
    escaped = [json.dumps(text, ensure_ascii=only)[1:-1] for only in (False, True)]
    apart = []
    if exception := re.fullmatch(r"[\w.]+:(?: (.*))?", escaped[0]):
        apart = [f'"exc_value":"{exception[1] or ""}']
    elif field := re.fullmatch(r"(\w+)=(.*)", escaped[0]):
        apart = [f'{field[1]}":{quote}{field[2]}' for quote in ("", '"')]
    return tuple(dict.fromkeys([text, *escaped, *apart]))


def keep_showing(lines: Iterable[StoredLine], text: str) -> Iterator[StoredLine]:
    """Drop the lines that hold *text* only in the keys and ids that every JSON record has."""
    for line, record in parse_records(lines):
        shown = line.text
        if shown.startswith("{") and record["event"] != shown:
            shown = b"\n".join(format_text(record)).decode()
        if text in shown:
            yield line


class InstallsReader(StoreReader):
    """It reads some installs' lines of this cluster, each from its own store, as one log.

    An empty name stands for every install that uses the top-level store.
    """

    def __init__(self, settings: Settings, installs: Iterable[str], kind: str | None) -> None:
        self._readers = [
            (
                open_reader(choose_store(settings.resolve_install(name), kind)),
                {"cluster": settings.cluster, **({"install": name} if name else {})},
            )
            for name in installs
        ]
        self.name = " and ".join(dict.fromkeys(reader.name for reader, _ in self._readers))

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        if len(readers := self._select(match)) == 1:
            ((reader, place),) = readers
            return reader.read({**match, **place}, start, end, containing)
        # In pages, so that no search holds one of a store's slots while another waits for it.
        logs = (
            _read_in_pages(reader, {**match, **place}, start, end, containing)
            for reader, place in readers
        )
        return heapq.merge(*logs, key=attrgetter("time"))

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        lasts = (
            one.find_newest({**match, **place}, start, end) for one, place in self._select(match)
        )
        return max(filter(None, lasts), default=None)

    def _select(self, match: Match) -> list[tuple[StoreReader, dict[str, str]]]:
        wanted = match.get("install")
        return [
            one for one in self._readers if not wanted or one[1].get("install", wanted) == wanted
        ]


def take_page(
    lines: Iterable[StoredLine], most_lines: int, most_characters: int = 4 << 20
) -> tuple[list[StoredLine], int | None]:
    """Return the first lines and, if there are more, the time from which to read on.

    A page ends between two times, so the next one neither repeats nor misses a line. Only at twice
    its bounds does it end within one time, and then it says that lines are left out.
    """
    page: list[StoredLine] = []
    size = 0
    for line in lines:
        if len(page) >= most_lines or size >= most_characters:
            if line.time > page[-1].time:
                return page, line.time
            if len(page) >= 2 * MAX_PAGE_LINES or size >= 2 * most_characters:
                gap = "[podlight: more lines have this timestamp than one page holds]"
                return [*page, line._replace(text=gap)], line.time + 1
        page.append(line)
        size += len(line.text)
    return page, None


def _read_in_pages(
    reader: StoreReader, match: Match, start: int | None, end: int, containing: tuple[str, ...]
) -> Iterator[StoredLine]:
    while start is not None:
        page, start = take_page(reader.read(match, start, end, containing), MAX_PAGE_LINES)
        yield from page
