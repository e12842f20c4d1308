"""This module defines the local store's file and its format.

The journal is SQLite's default, not WAL, so that a reader needs no right to write the folder.
"""

import os
import sqlite3
from pathlib import Path

from podlight.config.stores import Local
from podlight.model.errors import PodlightError

FORMAT = 1

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
-- `fields` is a JSON object: the names and values by which the other stores index a line.
CREATE TABLE IF NOT EXISTS origins (id INTEGER PRIMARY KEY, fields TEXT NOT NULL UNIQUE);
CREATE INDEX IF NOT EXISTS origins_by_dag ON origins (json_extract(fields, '$.dag_id'));
CREATE TABLE IF NOT EXISTS lines (
    id INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    time INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    text BLOB NOT NULL,
    UNIQUE (origin, time, checksum)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def locate(settings: Local) -> Path:
    return Path(os.path.expanduser(settings.path)).absolute() / "lines.sqlite"


def open_for_writing(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    connection, is_set_up = _connect(file, "rwc")
    if not is_set_up:
        connection.executescript(_SCHEMA)
    return connection


def open_for_reading(file: Path) -> sqlite3.Connection | None:
    """Return None if nothing has been written yet."""
    if not file.exists():
        return None
    # SQLite falls back to reading if it may not write. If it may, it can undo a crashed write.
    connection, is_set_up = _connect(file, "rw")
    if is_set_up:
        return connection
    connection.close()
    return None


def _connect(file: Path, mode: str) -> tuple[sqlite3.Connection, bool]:
    connection = sqlite3.connect(f"{file.as_uri()}?mode={mode}", uri=True, timeout=20)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        connection.close()
        raise PodlightError(f"{file} has format {version}, from a newer Podlight: upgrade this one")
    return connection, version == FORMAT
