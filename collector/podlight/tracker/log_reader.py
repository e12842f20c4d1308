"""Reads stored lines through the exporter's API."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from podlight.stores.reading import Match, StoredLine, StoreReader
from podlight.tracker.client import ApiClient
from podlight.tracker.log_requests import MATCHED, LinePage, LogsRequest


class ExporterReader(StoreReader):
    """It reads like a store, a page at a time. The cluster is always the exporter's own."""

    name = "the exporter's log store"

    def __init__(self, client: ApiClient, team: str | None = None, kind: str | None = None) -> None:
        self._client = client
        self._request = LogsRequest(team=team, store=kind)

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        while True:
            page = self._fetch(match, start, end, containing=containing)
            yield from page.lines
            if page.next_start is None or page.next_start <= start:
                return
            start = page.next_start

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        return next(iter(self._fetch(match, start, end, newest=True).lines), None)

    def _fetch(self, match: Match, start: int, end: int, **parts: Any) -> LinePage:
        parts |= {name: match.get(name) for name in ("install", *MATCHED)}
        request = replace(self._request, start=max(start, 0), end=min(end, 2**62), **parts)
        return self._client.fetch(request, LinePage)
