"""This module writes bodies into the local store. Several processes may do so at once."""

import sqlite3
import zlib
from contextlib import closing
from itertools import repeat

import cramjam
import msgspec

from podlight.config.stores import Local
from podlight.model.errors import PodlightError
from podlight.stores.local.codec import StoredBlock, unpack
from podlight.stores.local.database import locate, open_for_writing
from podlight.stores.writing import Accepted, Retry, SendResult, StoreWriter


class LocalWriter(StoreWriter):
    """It inserts each body in one transaction, and keeps the file within its size."""

    def __init__(self, settings: Local) -> None:
        self._file = locate(settings)
        self._max_bytes = settings.max_mib << 20

    def send(self, body: bytes, lines: int) -> SendResult:
        try:
            parts = unpack(body)
        except (cramjam.DecompressionError, msgspec.DecodeError):
            return Accepted(lines, "a batch for the local store is damaged")
        try:
            # Opened for each body, so that lines never go into a file that someone has deleted.
            with closing(open_for_writing(self._file)) as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                for part in parts:
                    _insert(connection, part)
                _trim(connection, self._max_bytes)
        except PodlightError as error:
            return Retry("rejected", str(error))
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            return Retry("server_error", f"cannot write {self._file}: {cause}")
        return Accepted()


def _insert(connection: sqlite3.Connection, part: StoredBlock) -> None:
    fields, times, texts = part.fields, part.times, part.texts
    connection.execute("INSERT OR IGNORE INTO origins (fields) VALUES (?)", [fields])
    (origin,) = connection.execute("SELECT id FROM origins WHERE fields = ?", [fields]).fetchone()
    connection.executemany(
        "INSERT OR IGNORE INTO lines (origin, time, checksum, text) VALUES (?, ?, ?, ?)",
        zip(repeat(origin), times, map(zlib.crc32, texts), texts),
    )


def _trim(connection: sqlite3.Connection, max_bytes: int) -> None:
    """Drop the oldest twentieth of the lines, until the rest fit."""
    size = """
        SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """
    oldest = """
        DELETE FROM lines WHERE id <= (SELECT min(id) FROM lines)
            + ((SELECT max(id) FROM lines) - (SELECT min(id) FROM lines)) / 20
    """
    unused = "DELETE FROM origins WHERE NOT EXISTS (SELECT 1 FROM lines WHERE origin = origins.id)"
    while connection.execute(size).fetchone()[0] > max_bytes:
        if not connection.execute(oldest).rowcount:
            break
        connection.execute(unused)
