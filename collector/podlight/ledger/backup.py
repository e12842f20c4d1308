"""Copies a SQLite ledger out and back in, while its exporter runs."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from podlight.config.settings import Settings
from podlight.ledger.database import check_revision, find_url, name_restored, read_ledger
from podlight.model.errors import PodlightError


@contextmanager
def _scratch(settings: Settings, action: str) -> Iterator[tuple[Path, Path]]:
    """The ledger's path, and that of a temporary file on the same disk."""
    url = find_url(settings)
    if url.get_backend_name() != "sqlite":
        raise PodlightError("this ledger is in PostgreSQL: use pg_dump and pg_restore")
    ledger = Path(str(url.database))
    try:
        ledger.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ledger.parent, prefix="copy-") as folder:
            yield ledger, Path(folder) / "ledger.db"
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise PodlightError(f"cannot {action} the ledger {ledger}: {cause}") from None


def back_up(settings: Settings, output: BinaryIO) -> None:
    """Write the ledger as it is at one moment."""
    with _scratch(settings, "back up") as (ledger, copy), read_ledger(settings):
        with closing(sqlite3.connect(ledger)) as source:
            source.execute("VACUUM INTO ?", (str(copy),))
        with copy.open("rb") as file:
            shutil.copyfileobj(file, output)
        output.flush()


def restore(settings: Settings, backup: BinaryIO) -> None:
    """Check *backup*, and leave it for the exporter's next start to take as its ledger."""
    with _scratch(settings, "restore") as (ledger, copy):
        copy.touch(0o660)
        with copy.open("wb") as file:
            shutil.copyfileobj(backup, file)
        with closing(sqlite3.connect(copy)) as database:
            try:
                whole = database.execute("PRAGMA quick_check").fetchone() == ("ok",)
                (revision,) = database.execute(
                    "SELECT version_num FROM podlight_version"
                ).fetchone()
            except (sqlite3.DatabaseError, TypeError):
                whole = False
            if not whole:
                raise PodlightError("that is not a whole backup of a Podlight ledger")
            check_revision(revision, "that backup")
            # Prometheus takes a counter that falls for one that restarted from zero, so make it so.
            with database:
                database.execute("DELETE FROM tallies")
        copy.replace(name_restored(ledger))
