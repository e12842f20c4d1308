"""Copies a SQLite ledger out and back in, while its exporter runs.

The copy is on the ledger's volume, but has no name while it is written or sent. So the kernel frees
it if the process is killed, as it is when `kubectl exec` is cut off.
"""

import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from podlight.config.settings import Settings
from podlight.ledger.database import check_revision, find_url, name_restored, read_ledger
from podlight.model.errors import PodlightError

_PREFIX = "copy-"
# A table, its key, and which rows are under way in a backup and in the present ledger. A backup may
# be an older release's, so these name only columns that every revision has.
_WORK = (
    ("records", "key", "open OR due_at IS NOT NULL", "open"),
    ("pods", "key", "ended_at IS NULL AND component = 'task'", "ended_at IS NULL"),
    ("outbox", "id", "1", "1"),
)


@contextmanager
def _lock_folder(folder: str | Path) -> Iterator[None]:
    """Raises `BlockingIOError` if another process is using the folder."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove_leftovers(settings: Settings) -> None:
    """Delete the folders of killed backups and restores, which may hold a copy of the ledger."""
    for folder in Path(settings.state_dir).glob(f"{_PREFIX}*"):
        with suppress(OSError), _lock_folder(folder):
            shutil.rmtree(folder)


@contextmanager
def _reserve_path(settings: Settings, action: str) -> Iterator[tuple[Path, Path]]:
    """The ledger's path, and an unused one on the same disk."""
    url = find_url(settings)
    if url.get_backend_name() != "sqlite":
        raise PodlightError("this ledger is in PostgreSQL: use pg_dump and pg_restore")
    ledger = Path(str(url.database))
    try:
        ledger.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(settings)
        with (
            tempfile.TemporaryDirectory(dir=ledger.parent, prefix=_PREFIX) as folder,
            _lock_folder(folder),
        ):
            yield ledger, Path(folder) / "ledger.db"
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise PodlightError(f"cannot {action} the ledger {ledger}: {cause}") from None


def back_up(settings: Settings, output: BinaryIO) -> None:
    """Write the ledger as it is at one moment."""
    with _reserve_path(settings, "back up") as (ledger, copy), copy.open("w+b") as file:
        with (
            read_ledger(settings),
            closing(sqlite3.connect(ledger)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            # Without a journal, SQLite has no more use for the file's name.
            target.execute("PRAGMA journal_mode = OFF")
            copy.unlink()
            source.backup(target)
        shutil.copyfileobj(file, output)
        output.flush()


def restore(settings: Settings, backup: BinaryIO) -> None:
    """Check *backup*, and leave it for the exporter's next start to take as its ledger."""
    with _reserve_path(settings, "restore") as (ledger, copy):
        with open(os.open(copy.parent, os.O_TMPFILE | os.O_WRONLY, 0o660), "wb") as file:
            shutil.copyfileobj(backup, file)
            # SQLite needs a name to check it. Any `src_dir_fd` makes Python use linkat(2).
            os.link(f"/proc/self/fd/{file.fileno()}", copy, src_dir_fd=file.fileno())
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
                _drop_overtaken_work(database, ledger)
        copy.replace(name_restored(ledger))


def _drop_overtaken_work(backup: sqlite3.Connection, ledger: Path) -> None:
    """Delete what was under way at the backup, unless it still is in the present ledger.

    The agents do not send the end of such an attempt again, so it would be recorded as failed with
    its pod deleted. A message that has since been delivered would be sent twice.
    """
    for table, key, was_under_way, is_under_way in _WORK:
        present = set()
        # The present ledger may be missing or corrupt: that is why people restore.
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{ledger.absolute().as_uri()}?mode=ro", uri=True)) as source,
        ):
            present = set(source.execute(f"SELECT {key} FROM {table} WHERE {is_under_way}"))
        overtaken = (
            set(backup.execute(f"SELECT {key} FROM {table} WHERE {was_under_way}")) - present
        )
        for one in (table, "attempts") if table == "records" else (table,):
            backup.executemany(f"DELETE FROM {one} WHERE {key} = ?", overtaken)
