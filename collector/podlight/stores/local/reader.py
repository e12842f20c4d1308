"""This module reads lines from the local store, in pages, so that no reader holds up a writer."""

import heapq
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec

from podlight.config.stores import Local
from podlight.model.errors import PodlightError
from podlight.stores.local.database import locate, open_for_reading
from podlight.stores.reading import LineSource, Match, StoredLine, StoreReader, is_match, make_lines

_LINES_IN_MEMORY = 2000
# An origin is named by its fields, as its id can pass to another once all its lines are dropped.
_LINES = """
    SELECT time, checksum, text FROM lines
    WHERE origin = (SELECT id FROM origins WHERE fields = ?)
        AND (time, checksum) > (?, ?) AND time < ?
"""


class LocalReader(StoreReader):
    """It merges the lines of the matching origins by time."""

    def __init__(self, settings: Local) -> None:
        self._file = locate(settings)
        self.name = f"the local store in {self._file.parent}"

    def read(
        self, match: Match, start: int, end: int, containing: tuple[str, ...] = ()
    ) -> Iterator[StoredLine]:
        with self._connect() as connection:
            if connection:
                sources = _find_sources(connection, match)
                size = _LINES_IN_MEMORY // (len(sources) + 1) + 4
                texts = [text.encode() for text in containing]
                yield from heapq.merge(
                    *(
                        _read_origin(connection, fields, source, start, end, size, texts)
                        for fields, source in sources.items()
                    )
                )

    def find_newest(self, match: Match, start: int, end: int) -> StoredLine | None:
        query = f"{_LINES} ORDER BY time DESC LIMIT 1"
        with self._connect() as connection:
            if not connection:
                return None
            lasts = (
                StoredLine(time, text.decode(errors="replace"), source)
                for fields, source in _find_sources(connection, match).items()
                for time, _, text in connection.execute(query, [fields, start, -1, end])
            )
            return max(lasts, default=None)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection | None]:
        try:
            if connection := open_for_reading(self._file):
                with closing(connection):
                    yield connection
            else:
                yield None
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise PodlightError(f"cannot read {self._file}: {cause}") from None


def _find_sources(connection: sqlite3.Connection, match: Match) -> dict[str, LineSource]:
    """Return the matching origins, by their fields' JSON."""
    if dag_id := match.get("dag_id"):
        query = "SELECT fields FROM origins WHERE json_extract(fields, '$.dag_id') = ?"
        rows = connection.execute(query, [dag_id])
    else:
        rows = connection.execute("SELECT fields FROM origins")
    decoded = ((text, msgspec.json.decode(text)) for (text,) in rows)
    return {text: LineSource.from_fields(one) for text, one in decoded if is_match(one, match)}


def _read_origin(
    connection: sqlite3.Connection,
    fields: str,
    source: LineSource,
    start: int,
    end: int,
    size: int,
    texts: list[bytes],
) -> Iterator[StoredLine]:
    holds = " OR ".join(["instr(text, ?)"] * len(texts)) or "1"
    query = f"{_LINES} AND ({holds}) ORDER BY time, checksum LIMIT {size}"
    after = (start, -1)
    while rows := connection.execute(query, [fields, *after, end, *texts]).fetchall():
        yield from make_lines([(at, text.decode(errors="replace"), source) for at, _, text in rows])
        after = rows[-1][:2]
