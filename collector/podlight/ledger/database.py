"""Opens the ledger's database, SQLite or PostgreSQL, and keeps its schema up to date."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from podlight.config.base import read_secret
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError

_MIGRATIONS = Path(__file__).parent / "migrations"
_CHUNK = 500
_PRAGMAS = (
    "synchronous = FULL",
    "cache_size = -8192",
    "journal_size_limit = 67108864",
    # An open attempt's pages are written many times, and need to be copied from the log only once.
    "wal_autocheckpoint = 10000",
)
_FROM_JSON = {
    bytes: "decode(r->>{}, 'base64')",
    str: "r->>{}",
    bool: "(r->>{})::boolean",
    int: "(r->>{})::numeric",
    float: "(r->>{})::float8",
}

KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
"""Write `column.in_(KEYS)` in a statement for `execute_in`."""


class LedgerError(PodlightError):
    """The database failed. The same work may succeed later."""


class LedgerInUse(LedgerError):
    """Another exporter owns the ledger."""

    def __init__(self, url: sa.URL) -> None:
        super().__init__(f"another exporter is using the ledger {name_ledger(url)}")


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
    """Return a name for the ledger that is safe to print."""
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


def create_engine(url: sa.URL, timeout_seconds: int = 30) -> sa.Engine:
    """A PostgreSQL server whose machine is silent for *timeout_seconds* counts as down."""
    if url.get_backend_name() != "sqlite":
        limits = {
            "connect_timeout": timeout_seconds // 3,
            "tcp_user_timeout": timeout_seconds * 1000,
            "keepalives_idle": timeout_seconds // 2,
            "keepalives_interval": 1,
        }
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
    """Open a connection for a command, whether or not an exporter is running."""
    url = find_url(settings)
    missing = PodlightError(
        f"there is no ledger at {name_ledger(url)}: "
        "give the exporter's --config, or its address in PODLIGHT_EXPORTER__URL"
    )
    if url.get_backend_name() == "sqlite" and not os.path.exists(str(url.database)):
        raise missing
    engine = create_engine(url)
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
def lock_file(url: sa.URL) -> Iterator[None]:
    """Keep other exporters from a SQLite ledger, and put a restored backup in its place."""
    path = Path(str(url.database))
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
            raise LedgerInUse(url) from None
        _take_restored(path)
        yield


def _newest_revision() -> str:
    """A migration's file name starts with its revision, so that readers need no Alembic."""
    return max(file.name[:4] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


def _read_revision(connection: sa.Connection) -> str:
    """Return the schema's revision, or nothing in an empty database."""
    if not sa.inspect(connection).has_table("podlight_version"):
        return ""
    revision = str(connection.scalar(sa.text("SELECT version_num FROM podlight_version")))
    check_revision(revision, f"the ledger {name_ledger(connection.engine.url)}")
    return revision


def check_revision(revision: str, what: str) -> None:
    if revision > _newest_revision():
        raise PodlightError(f"{what} was written by a newer Podlight (schema {revision}): upgrade")


def name_restored(ledger: Path) -> Path:
    """Return where a backup waits to become the SQLite ledger."""
    return ledger.with_suffix(".restored")


def _take_restored(ledger: Path) -> None:
    """The log goes first: it belongs to the old file, and would corrupt the new."""
    if (restored := name_restored(ledger)).exists():
        for suffix in ("-wal", "-shm"):
            Path(f"{ledger}{suffix}").unlink(missing_ok=True)
        restored.replace(ledger)


def upgrade_schema(connection: sa.Connection) -> None:
    """Create or upgrade the tables, in the connection's transaction."""
    if _read_revision(connection) != _newest_revision():
        from alembic import command, config

        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(alembic, "head")


def get_cache(connection: sa.Connection) -> dict[str, Any]:
    """Return where consumers keep what they have read. Ingest empties it when it may be stale."""
    cache: dict[str, Any] = connection.info.setdefault("podlight", {})
    return cache


def execute_in(
    connection: sa.Connection, statement: sa.Executable, keys: Collection[Any]
) -> list[Any]:
    """Run a statement that tests `in_(KEYS)` for any number of *keys*, and return its rows."""
    ordered, rows = sorted(keys), list[Any]()
    for start in range(0, len(ordered), _CHUNK):
        result = connection.execute(statement, {"keys": ordered[start : start + _CHUNK]})
        rows += result.all() if result.returns_rows else ()
    return rows


def load_rows(connection: sa.Connection, table: sa.Table, keys: Collection[Any]) -> list[Any]:
    """Return the rows whose `key` is among *keys*."""
    return execute_in(connection, _select_by_key(table), keys)


def delete_rows(connection: sa.Connection, table: sa.Table, keys: Collection[Any]) -> None:
    if keys:
        execute_in(connection, table.delete().where(table.c.key.in_(KEYS)), keys)


@cache
def _select_by_key(table: sa.Table) -> sa.Executable:
    return table.select().where(table.c.key.in_(KEYS))


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    add: tuple[str, ...] = (),
    keep: tuple[str, ...] = (),
) -> None:
    """Insert *rows*. Each replaces any row with its primary key, or adds to its *add* columns.

    Name columns that cannot have changed in *keep*: SQLite rewrites the indexes of all it assigns.

    Rows go straight to the driver, which is three times as quick. So each must have every column,
    as a finite number, text, bytes, a boolean or None.
    """
    if not rows:
        return
    dialect = connection.dialect.name
    statement, pick = _write_upsert(table, dialect, add, keep)
    if dialect == "sqlite":
        connection.exec_driver_sql(statement, list(map(pick, rows)))
        return
    # One statement must not change a row twice, so a row that repeats a key waits for the next.
    identify = itemgetter(*table.primary_key.columns.keys())
    while rows:
        first, later = dict[object, object](), []
        for row in rows:
            if (key := identify(row)) in first:
                later.append(row)
            else:
                first[key] = pick(row)
        connection.exec_driver_sql(statement, (msgspec.json.encode([*first.values()]).decode(),))
        rows = later


@cache
def _write_upsert(
    table: sa.Table, dialect: str, add: tuple[str, ...], keep: tuple[str, ...]
) -> tuple[str, Callable[[dict[str, Any]], Any]]:
    """Return the statement, and what picks its values from a row."""
    names, keys = table.c.keys(), table.primary_key.columns.keys()
    source = f"VALUES ({', '.join('?' * len(names))})"
    if dialect != "sqlite":
        # The driver takes 15 µs for each row that is a statement, and 1 µs for one in JSON.
        values = (_FROM_JSON[one.type.python_type].format(at) for at, one in enumerate(table.c))
        source = f"SELECT {', '.join(values)} FROM jsonb_array_elements(%s::jsonb) AS r"
    changes = [f'"{name}" = {table.name}."{name}" + excluded."{name}"' for name in add] or [
        f'"{name}" = excluded."{name}"' for name in names if name not in (*keys, *keep)
    ]
    columns, conflict = ('", "'.join(some) for some in (names, keys))
    statement = (
        f'INSERT INTO {table.name} ("{columns}") {source} '
        f'ON CONFLICT ("{conflict}") DO UPDATE SET {", ".join(changes)}'
    )
    return statement, itemgetter(*names)
