"""Opens the ledger's database, SQLite or PostgreSQL, and keeps its schema up to date."""

import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from podlight.config.base import read_secret
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError

_MIGRATIONS = Path(__file__).parent / "migrations"
_ADVISORY_LOCK = 0x706F646C
_PRAGMAS = (
    "synchronous = FULL",
    "cache_size = -8192",
    "journal_size_limit = 67108864",
    # An open attempt's pages are written many times, and need to be copied from the log only once.
    "wal_autocheckpoint = 10000",
)


class LedgerError(PodlightError):
    """The database failed. The same work may succeed later."""


def find_url(settings: Settings) -> sa.URL:
    text = read_secret(settings.exporter.ledger_url, settings.exporter.ledger_url_file)
    if not text:
        return sa.URL.create("sqlite", database=str(Path(settings.state_dir) / "ledger.db"))
    try:
        url = sa.make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise PodlightError(
        "wrong configuration: exporter.ledger_url must look like postgresql://user@host/database"
    )


def name_ledger(url: sa.URL) -> str:
    """Safe to print."""
    return f"{url.host}/{url.database}" if url.host else str(url.database)


@contextmanager
def explain_errors(url: sa.URL) -> Iterator[None]:
    """Turn the database's failures into one line, without the statement or its values."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if isinstance(error, sa.exc.DataError | sa.exc.IntegrityError):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        raise LedgerError(f"cannot use the ledger {name_ledger(url)}: {cause}") from None


def _create_engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        limits = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
        options = {"application_name": "podlight-exporter", **limits, **url.query}
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=options)
    # The driver would begin no transaction before a read or a change of the schema.
    manual = {"isolation_level": None, "timeout": 30}
    # Each connection has a cache of its own, so keep to as few as will do.
    engine = sa.create_engine(url, pool_use_lifo=True, hide_parameters=True, connect_args=manual)

    @sa.event.listens_for(engine, "connect")
    def tune(connection: Any, _: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


@contextmanager
def read_ledger(settings: Settings) -> Iterator[sa.Connection]:
    """A connection for a command, whether or not an exporter is running."""
    url = find_url(settings)
    missing = PodlightError(
        f"there is no ledger at {name_ledger(url)}: "
        "give the exporter's --config, or its address in PODLIGHT_EXPORTER__URL"
    )
    if url.get_backend_name() == "sqlite" and not os.path.exists(str(url.database)):
        raise missing
    engine = _create_engine(url)
    try:
        with explain_errors(url), engine.connect() as connection:
            if not (revision := _read_revision(connection)):
                raise missing
            if revision != _newest_revision():
                raise PodlightError(
                    f"the ledger {name_ledger(url)} is an older Podlight's: "
                    "start this version's exporter to upgrade it"
                )
            yield connection
    finally:
        engine.dispose()


@contextmanager
def own_ledger(url: sa.URL) -> Iterator[sa.Engine]:
    """Become the ledger's one writer, and create or upgrade its tables."""
    engine = _create_engine(url)
    try:
        with _lock(engine):
            with explain_errors(url):
                _upgrade(engine)
            yield engine
    finally:
        engine.dispose()


@contextmanager
def _lock(engine: sa.Engine) -> Iterator[None]:
    taken = PodlightError(f"another exporter is using the ledger {name_ledger(engine.url)}")
    if engine.dialect.name != "sqlite":
        with explain_errors(engine.url):
            holder = engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        with holder:
            if not holder.scalar(sa.select(sa.func.pg_try_advisory_lock(_ADVISORY_LOCK))):
                raise taken
            yield
        return
    path = Path(str(engine.url.database))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("a")
        if not path.exists():
            path.touch(0o660)
    except OSError as error:
        raise PodlightError(f"cannot write to {path.parent}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise taken from None
        _take_restored(path)
        yield


def _newest_revision() -> str:
    """A migration's file name starts with its revision, so that readers need no Alembic."""
    return max(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


def _read_revision(connection: sa.Connection) -> str:
    """The schema's revision, or nothing in an empty database."""
    if not sa.inspect(connection).has_table("podlight_version"):
        return ""
    revision = str(connection.scalar(sa.text("SELECT version_num FROM podlight_version")))
    check_revision(revision, f"the ledger {name_ledger(connection.engine.url)}")
    return revision


def check_revision(revision: str, what: str) -> None:
    if revision > _newest_revision():
        raise PodlightError(f"{what} was written by a newer Podlight (schema {revision}): upgrade")


def name_restored(ledger: Path) -> Path:
    """Where a backup waits to become the SQLite ledger."""
    return ledger.with_suffix(".restored")


def _take_restored(ledger: Path) -> None:
    """The log goes first: it belongs to the old file, and would corrupt the new."""
    if (restored := name_restored(ledger)).exists():
        for suffix in ("-wal", "-shm"):
            Path(f"{ledger}{suffix}").unlink(missing_ok=True)
        restored.replace(ledger)


def _upgrade(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        if _read_revision(connection) != _newest_revision():
            from alembic import command, config

            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(alembic, "head")
    if engine.dialect.name == "sqlite":
        with engine.raw_connection() as raw:
            raw.cursor().execute("PRAGMA journal_mode = WAL")


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert *rows*, each of which replaces any row that has its primary key.

    They go straight to the driver, which is three times as quick. So each must have every column,
    as a number, text, bytes, a boolean or None.
    """
    if rows:
        statement, pick = _write_upsert(table, connection.dialect.name)
        connection.exec_driver_sql(statement, list(map(pick, rows)))


@cache
def _write_upsert(table: sa.Table, dialect: str) -> tuple[str, Callable[[dict[str, Any]], Any]]:
    """The statement, and what picks its parameters from a row."""
    names = [f'"{column.name}"' for column in table.c]
    keys = [f'"{column.name}"' for column in table.primary_key]
    marks = ["?" if dialect == "sqlite" else "%s"] * len(names)
    statement = (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(marks)}) "
        f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET "
        + ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    )
    return statement, itemgetter(*table.c.keys())
