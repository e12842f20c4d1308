"""Copies a stopped exporter's SQLite ledger into an empty PostgreSQL database, in one transaction.

The file is left as it was, even if an older Podlight wrote it, so one can go back to it.
"""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.ledger import database, schema
from podlight.ledger.database import LedgerInUse, explain_errors, name_ledger, upsert
from podlight.ledger.writer import ADVISORY_LOCK, read_bookmark
from podlight.model.errors import PodlightError

_SOURCE = "moved_from"
"""The bookmark of the size and the time of the file that was copied."""


def move_ledger(settings: Settings) -> int | None:
    """Return how many rows were copied, or None if this very file was copied before."""
    url, file_url = map(database.find_url, (settings, Settings(state_dir=settings.state_dir)))
    path = Path(str(file_url.database))
    if url.get_backend_name() == "sqlite":
        raise PodlightError("set exporter.ledger_url to the PostgreSQL database to move it to")
    if not (path.exists() or database.name_restored(path).exists()):
        raise PodlightError(f"there is no SQLite ledger at {path}: check state_dir")
    with ExitStack() as stack:
        stack.enter_context(database.lock_file(file_url))
        with explain_errors(file_url):
            source = _connect(stack, file_url)
        stamp = _stamp_file(source, path)
        with explain_errors(url):
            target = _connect(stack, url)
            if tables := sa.inspect(target).get_table_names():
                if schema.bookmarks.name in tables and read_bookmark(target, _SOURCE) == stamp:
                    return None
                raise PodlightError(
                    f"the database {name_ledger(url)} is not empty: it has the table "
                    f"{min(tables)}. Create a new one, and start no exporter on it before the move"
                )
            if not target.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(ADVISORY_LOCK))):
                raise LedgerInUse(url)
            database.upgrade_schema(target)
        with explain_errors(file_url):
            database.upgrade_schema(source)  # This is never committed.
        try:
            with explain_errors(url):
                rows = _copy_tables(source, target)
                upsert(target, schema.bookmarks, [{"name": _SOURCE, "value": stamp}])
                target.commit()
        except (psycopg.Error, sqlite3.Error) as error:
            cause = str(error).partition("\n")[0]
            raise PodlightError(f"cannot copy {path} to {name_ledger(url)}: {cause}") from None
    return rows


def _connect(stack: ExitStack, url: sa.URL) -> sa.Connection:
    engine = database.create_engine(url)
    stack.callback(engine.dispose)
    return stack.enter_context(engine.connect())


def _stamp_file(source: sa.Connection, path: Path) -> bytes:
    """Once the write-ahead log is empty, only a later commit changes the file."""
    with closing(source.connection.cursor()) as cursor:
        cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}".encode()


def _copy_tables(source: sa.Connection, target: sa.Connection) -> int:
    """The tables are those that the migrations have just made, so none can be forgotten."""
    inspector, count = sa.inspect(target), 0
    reader = source.connection.cursor()
    writer: Any = target.connection.cursor()
    for table in inspector.get_table_names():
        columns = ", ".join(f'"{one["name"]}"' for one in inspector.get_columns(table))
        writer.execute(f"TRUNCATE {table}")
        reader.execute(f"SELECT {columns} FROM {table}")
        with writer.copy(f"COPY {table} ({columns}) FROM STDIN (FREEZE)") as copy:
            for row in iter(reader.fetchone, None):
                copy.write_row(row)
        count += writer.rowcount
        writer.execute(f"ANALYZE {table}")
    # A cursor may be past the last event that is left, so ids go on from SQLite's own counter.
    reader.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0")
    writer.executemany("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", reader.fetchall())
    return count
