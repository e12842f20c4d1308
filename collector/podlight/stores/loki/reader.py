"""This module reads lines from Loki's `query_range`, a page at a time."""

import re
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from podlight.config.stores import Loki
from podlight.model.errors import PodlightError
from podlight.model.origin import JOB
from podlight.net.client import Client, ReplyTimedOut, ReplyTooLarge
from podlight.stores.loki import describe_failure
from podlight.stores.reading import (
    SECOND,
    LineSource,
    Match,
    StoredLine,
    StoreLink,
    StoreReader,
    drop_repeats,
    is_match,
    make_lines,
)

_LABELS = ("job", "cluster", "install", "namespace", "node", "component")
_SPECIAL_IN_PATTERN = re.compile(r"[\\.+*?()|\[\]{}^$]")
_MAX_PAGE_BYTES = 32 << 20
_WIDEST_RANGE = 720 * 3600 * SECOND


class _Stream(msgspec.Struct):
    stream: dict[str, str]
    """Its labels, and the metadata that Loki folds into them."""
    values: list[tuple[str, str]]


class _QueryData(msgspec.Struct):
    result: list[_Stream]


class _QueryReply(msgspec.Struct):
    data: _QueryData


_decode = msgspec.json.Decoder(_QueryReply).decode


def format_query(match: Match, containing: tuple[str, ...] = ()) -> str:
    """Return LogQL for *match*. Metadata must follow the braces: within them it matches nothing."""
    # A JSON string is a valid Go string, which is what LogQL takes.
    terms = {
        name: f"{name}={msgspec.json.encode(value).decode()}"
        for name, value in {"job": JOB, **match}.items()
    }
    selector = ", ".join(terms.pop(name) for name in _LABELS if name in terms)
    return " | ".join([f"{{{selector}}}{_format_line_filter(containing)}", *terms.values()])


def _format_line_filter(texts: tuple[str, ...]) -> str:
    if len(texts) < 2:
        return "".join(f" |= {msgspec.json.encode(text).decode()}" for text in texts)
    pattern = "|".join(_SPECIAL_IN_PATTERN.sub(r"\\\g<0>", text) for text in texts)
    return f" |~ {msgspec.json.encode(pattern).decode()}"


class LokiReader(StoreReader):
    """It asks for smaller pages when Loki cannot serve one, and shows a repeated line once."""

    def __init__(self, settings: Loki) -> None:
        self._client = Client(settings.read or settings)
        self._headers = {"X-Scope-OrgID": settings.tenant} if settings.tenant else {}
        self._grafana_url = settings.grafana_url
        self._page_lines = settings.page_lines
        self.name = f"Loki at {self._client.url}"

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        for since in range(start, end, _WIDEST_RANGE):
            until = min(since + _WIDEST_RANGE, end)
            yield from drop_repeats(self._read_pages(match, since, until, containing))

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        for until in range(end, start, -_WIDEST_RANGE):
            since = max(start, until - _WIDEST_RANGE)
            if lines := self._fetch(match, since, until, 1, "backward")[0]:
                return lines[-1]
        return None

    def link(self, match: Match, start: int, end: int | None) -> StoreLink | None:
        if not self._grafana_url:
            return None
        query = {f"var-{name}": value for name, value in match.items() if value}
        query |= {"from": f"{start // SECOND}000", "to": f"{end // SECOND}000" if end else "now"}
        return StoreLink.build("Grafana", self._grafana_url, "/d/podlight-logs", query)

    def _read_pages(
        self, match: Match, start: int, end: int, containing: tuple[str, ...]
    ) -> Iterator[StoredLine]:
        """Each page begins at the last one's greatest time, which may have more lines to give."""
        limit = self._page_lines
        while start < end:
            lines, is_full, limit = self._fetch(match, start, end, limit, "forward", containing)
            if is_full and limit < self._page_lines and lines[-1].time == start:
                lines, is_full, limit = self._fetch(
                    match, start, end, self._page_lines, "forward", containing
                )
            yield from lines
            if not is_full:
                return
            if lines[-1].time > start:
                start = lines[-1].time
                continue
            if limit > 1:
                gap = f"[podlight: Loki serves only {limit} lines of one timestamp; more may exist]"
                yield lines[-1]._replace(text=gap)
            start += 1

    def _fetch(
        self,
        match: Match,
        start: int,
        end: int,
        limit: int,
        direction: str,
        containing: tuple[str, ...] = (),
    ) -> tuple[list[StoredLine], bool, int]:
        """Return a page in order of time, whether it is full, and the limit that Loki met."""
        query = {"query": format_query(match, containing), "start": str(start), "end": str(end)}
        page, limit = self._request_page({**query, "direction": direction}, limit)
        try:
            streams = _decode(page).data.result
            lines = [line for one in streams for line in _list_lines(one, match, start, end)]
        except (msgspec.DecodeError, ValueError):
            raise PodlightError(f"{self.name} answered, but not as Loki does") from None
        is_full = sum(len(one.values) for one in streams) >= limit
        if is_full and not lines:
            raise PodlightError(f"{self.name} answered with lines that were not asked for")
        return sorted(lines, key=attrgetter("time")), is_full, limit

    def _request_page(self, query: dict[str, str], limit: int) -> tuple[bytes, int]:
        """Halve the page until Loki can serve it. One over 4 MiB often ends in a time-out."""
        is_alive = False
        while True:
            try:
                status, body = self._request(query, limit)
                if status == 200:
                    return body, limit
                failure = PodlightError(describe_failure(self.name, status, body))
                smaller = _lower_limit(limit, status, body)
                timed_out = status == 504
            except (ReplyTimedOut, ReplyTooLarge) as error:
                failure, smaller, timed_out = error, limit // 2, isinstance(error, ReplyTimedOut)
            if smaller and timed_out and not is_alive:
                # If a single line fails too, the size is not the cause: do not wait ten times more.
                is_alive = self._request(query, 1)[0] == 200
            if not smaller or (timed_out and not is_alive):
                raise failure
            limit = smaller

    def _request(self, query: dict[str, str], limit: int) -> tuple[int, bytes]:
        reply = self._client.request(
            "GET",
            "/loki/api/v1/query_range",
            query={**query, "limit": str(limit)},
            headers=self._headers,
            max_bytes=_MAX_PAGE_BYTES,
        )
        return reply.status, reply.data


def _list_lines(stream: _Stream, match: Match, start: int, end: int) -> list[StoredLine]:
    if not is_match(stream.stream, match):
        return []
    source = LineSource.from_fields(stream.stream)
    rows = [(time, text, source) for at, text in stream.values if start <= (time := int(at)) < end]
    return list(make_lines(rows))


def _lower_limit(limit: int, status: int, body: bytes) -> int:
    """Return a smaller page that may succeed where this one failed, or zero."""
    if status in (413, 504) or (status == 500 and b"larger than max" in body):
        return limit // 2
    allowed = re.search(rb"max entries limit.*\(\d+ > (\d+)\)", body[:500])
    return min(int(allowed[1]), limit - 1) if allowed else 0
