"""This module reads lines from Splunk's search export, as they stream in."""

import io
import itertools
import random
import threading
import time
from collections.abc import Iterator
from operator import attrgetter
from urllib.parse import urlencode

import msgspec

from podlight.config.stores import Splunk
from podlight.model.errors import PodlightError
from podlight.net.client import Client, Unreachable, describe_reply
from podlight.stores.reading import (
    SECOND,
    LineSource,
    Match,
    StoredLine,
    StoreLink,
    StoreReader,
    drop_repeats,
    is_match,
)
from podlight.stores.splunk import BLANK
from podlight.stores.splunk.search import (
    Row,
    depends_on_text,
    format_search,
    format_text_filter,
    read_indexed,
)

_MILLISECOND = SECOND // 1000
_MAX_ROW_BYTES = 16 << 20
_MAX_SEARCH_BYTES = 4 << 30
_MAX_SORTED_ROWS = 100_000
_QUOTA_REACHED = "maximum number of concurrent"

_slots: dict[str, threading.Semaphore] = {}
"""By search API. All the readers of a process share one, as installs often share one user."""


class _SearchMessage(msgspec.Struct):
    type: str
    text: str = ""


class _SearchReply(msgspec.Struct):
    preview: bool = False
    result: dict[str, str | list[str]] | None = None
    messages: list[_SearchMessage] = []


_decode = msgspec.json.Decoder(_SearchReply).decode


class SplunkReader(StoreReader):
    """It runs at most `splunk.max_searches` at once, and waits while Splunk's quota is used up."""

    def __init__(self, settings: Splunk) -> None:
        self._settings = settings
        self._client = Client(settings.read or settings)
        self._wait_seconds = (settings.read or settings).timeout_seconds
        self._slot = _slots.setdefault(self._client.url, threading.Semaphore(settings.max_searches))
        self.name = f"Splunk at {self._client.url}"

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        narrow = f"{format_text_filter(containing)} | " if containing else ""
        return drop_repeats(self._read(match, f"{narrow}sort 0 _time", start, end))

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        return max(self._read(match, "head 100", start, end), default=None)

    def link(self, match: Match, start: int, end: int | None) -> StoreLink | None:
        if not self._settings.web_url:
            return None
        query = {
            "q": f"{format_search(self._settings, match)} | sort 0 _time seq",
            "earliest": str(start // SECOND),
            "latest": str(end // SECOND if end else "now"),
        }
        return StoreLink.build("Splunk", self._settings.web_url, "/app/search/search", query)

    def _read(self, match: Match, command: str, start: int, end: int) -> Iterator[StoredLine]:
        names = list(dict.fromkeys([*LineSource._fields, *match]))
        table = f"table _time _raw seq {' '.join(names)}"
        search = f"{format_search(self._settings, match)} | {command} | {table}"
        convert = _RowConverter(match, names).convert
        # Splunk orders by its coarse time. A line's text could spoil a sort by `seq`, so that part
        # is done here.
        for _, group in itertools.groupby(self._search(search, start, end), _get_time):
            while rows := list(itertools.islice(group, _MAX_SORTED_ROWS)):
                lines = filter(None, map(convert, rows))
                yield from sorted(
                    (line for line in lines if start <= line.time < end), key=attrgetter("time")
                )

    def _search(self, search: str, start: int, end: int) -> Iterator[Row]:
        """Other processes use the same quota, so Splunk may refuse a search despite the slot."""
        deadline, pause = time.monotonic() + self._wait_seconds, 0.1
        if not self._slot.acquire(timeout=self._wait_seconds):
            raise PodlightError(f"{self.name} is busy with other searches: see splunk.max_searches")
        try:
            while True:
                rows = self._export(search, start, end)
                try:
                    first = list(itertools.islice(rows, 1))
                    break
                except PodlightError as error:
                    if _QUOTA_REACHED not in str(error) or time.monotonic() + pause > deadline:
                        raise
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 2)
            yield from first
            yield from rows
        finally:
            self._slot.release()

    def _export(self, search: str, start: int, end: int) -> Iterator[Row]:
        form = {
            "search": search,
            "output_mode": "json",
            "earliest_time": _format_time(max(start - _MILLISECOND, 0)),
            "latest_time": _format_time(end + 2 * _MILLISECOND),
        }
        reply = self._client.request(
            "POST",
            "/services/search/v2/jobs/export",
            body=urlencode(form).encode(),
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            stream=True,
        )
        rows = io.BufferedReader(reply, 1 << 16)
        try:
            if reply.status != 200:
                raise PodlightError(describe_reply(self.name, reply.status, rows.read(2000)))
            while text := rows.readline(_MAX_ROW_BYTES):
                if len(text) == _MAX_ROW_BYTES:
                    raise PodlightError(f"{self.name} answered with a row of over 16 MiB")
                if reply.tell() > _MAX_SEARCH_BYTES:
                    raise PodlightError(f"{self.name} answered with over 4 GiB: ask for less")
                if row := self._parse(text):
                    yield row
        except Unreachable:
            raise PodlightError(
                f"{self.name} broke off its answer, or sent it too slowly"
            ) from None
        finally:
            reply.close()

    def _parse(self, text: bytes) -> Row | None:
        if text.isspace():
            return None
        try:
            reply = _decode(text)
        except (msgspec.DecodeError, UnicodeError):
            raise PodlightError(f"{self.name} answered, but not as a search API does") from None
        for message in reply.messages:
            if message.type in ("ERROR", "FATAL") or _QUOTA_REACHED in message.text:
                raise PodlightError(describe_reply(self.name, 200, message.text.encode()))
        return None if reply.preview else reply.result


def _get_time(row: Row) -> object:
    return row.get("_time")


def _format_time(nanos: int) -> str:
    return f"{nanos // SECOND}.{nanos % SECOND // _MILLISECOND:03}"


class _RowConverter:
    """Turns the rows of one search into lines. Most rows have the source of the one before."""

    def __init__(self, match: Match, names: list[str]) -> None:
        self._match = match
        # The search has ruled out what must be absent, so a value there came from the text.
        self._names = [name for name in names if match.get(name) != ""]
        self._values: list[str | list[str] | None] = []
        self._source: LineSource | None = None

    def convert(self, row: Row) -> StoredLine | None:
        if (values := list(map(row.get, self._names))) != self._values:
            fields = {name: read_indexed(row, name, self._match.get(name)) for name in self._names}
            self._source = LineSource.from_fields(fields) if is_match(fields, self._match) else None
            is_in_doubt = any(
                depends_on_text(row, name, self._match.get(name)) for name in self._names
            )
            self._values = [] if is_in_doubt else values
        seq, text = read_indexed(row, "seq"), str(row.get("_raw", ""))
        if not (seq.isdecimal() and self._source):
            return None
        bare = text.removesuffix(BLANK)
        return StoredLine(int(seq), text if bare.strip() else bare, self._source)
