"""Gives the ledger's one owner its transactions, and fences off every other writer.

All writes use one connection. In PostgreSQL that connection holds the advisory lock, so a process
that has lost the lock has nothing to write through. An exporter that takes over also raises the
fencing token in `owners`, which every transaction checks.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.config.settings import Settings
from podlight.ledger import database, schema
from podlight.ledger.database import LedgerInUse, explain_errors, upsert

ALL_INSTALLS = "*"
"""The install is the unit of ownership, and one exporter owns them all."""

owners = sa.Table(
    "owners",
    schema.metadata,
    sa.Column("install", sa.Text, primary_key=True),
    sa.Column("token", sa.BigInteger, nullable=False),
)

_ADVISORY_LOCK = 0x706F646C
_READ_TOKEN = sa.select(owners.c.token).filter_by(install=ALL_INSTALLS).with_for_update(read=True)
_READ_BOOKMARK = sa.select(schema.bookmarks.c.value).filter_by(name=sa.bindparam("name"))
_END_SESSION = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE pid = :pid AND backend_start = :backend_start"
)
_OWN_SESSION = sa.text(
    "SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()"
)


class Transaction:
    """All that is done through this is committed together, or not at all."""

    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self._callbacks: list[Callable[[], None]] = []

    def set_bookmark(self, name: str, value: bytes) -> None:
        upsert(self.connection, schema.bookmarks, [{"name": name, "value": value}])

    def on_commit(self, callback: Callable[[], None]) -> None:
        """Have *callback* update what is in memory, after the commit and before the next begins."""
        self._callbacks.append(callback)

    def commit(self) -> None:
        """Only `Ledger.write` calls this."""
        self.connection.commit()
        for callback in self._callbacks:
            callback()


def read_bookmark(connection: sa.Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(_READ_BOOKMARK, {"name": name})
    return value


class Ledger:
    """Any thread may use it. Both `read` and `write` raise `LedgerError` if the database fails."""

    def __init__(self, engine: sa.Engine, settings: Exporter, clock: Callable[[], float]) -> None:
        self.settings = settings
        self.clock = clock
        self.generation = 0
        """It rises when memory may differ from the ledger, as after a commit with no reply."""
        self._engine = engine
        self._writing = threading.Lock()
        self._owned = True
        self._session: dict[str, object] = {}
        with explain_errors(engine.url):
            self._connection = engine.connect()
            with self._closing_on_error():
                self._take_over()

    def _take_over(self) -> None:
        connection = self._connection
        self._take_lock()
        database.upgrade_schema(connection)
        upsert(connection, owners, [{"install": ALL_INSTALLS, "token": 1}], add=("token",))
        self._token = connection.scalar(_READ_TOKEN)
        connection.commit()
        if connection.dialect.name == "sqlite":
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL").close()

    def _take_lock(self) -> None:
        connection = self._connection
        if connection.dialect.name == "postgresql":
            if self._session:
                # After a network fault the server can keep the old session and its lock for hours.
                connection.execute(_END_SESSION, self._session)
            # A session that has just ended frees its lock a moment later.
            deadline = time.monotonic() + 2
            while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_ADVISORY_LOCK))):
                if time.monotonic() > deadline:
                    raise LedgerInUse(self._engine.url)
                time.sleep(0.05)
            self._session = connection.execute(_OWN_SESSION).one()._asdict()

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Keep no connection that may lack the lock, and return none that has it to the pool."""
        try:
            yield
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if not self._connection.closed:
            self._connection.invalidate()
            self._connection.close()

    def check_owner(self) -> None:
        """Raise `LedgerInUse` if a transaction has found that another exporter took over."""
        if not self._owned:
            raise LedgerInUse(self._engine.url)

    def _check_token(self) -> None:
        self._owned = self._connection.scalar(_READ_TOKEN) == self._token
        self.check_owner()

    def _begin(self) -> None:
        self.check_owner()
        with self._closing_on_error():
            try:
                if not (self._connection.closed or self._connection.invalidated):
                    return self._check_token()
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
            # A standby that was promoted may lack the last commits.
            self.generation += 1
            self._disconnect()
            self._connection = self._engine.connect()
            self._check_token()
            # The token's row lock must not hold up an exporter that is taking over.
            self._connection.rollback()
            self._take_lock()
            return self._check_token()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with explain_errors(self._engine.url), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Open the one transaction. Facts wait meanwhile, so do nothing slow in it."""
        with self._writing, explain_errors(self._engine.url):
            self._begin()
            transaction = Transaction(self._connection, self.clock())
            try:
                yield transaction
            except BaseException:
                with self._closing_on_error():
                    self._connection.rollback()
                raise
            # The next transaction then reconnects, and so starts a new generation.
            with self._closing_on_error():
                transaction.commit()

    def close(self) -> None:
        """Give up the ledger, unless a stalled transaction still has the connection."""
        if self._writing.acquire(timeout=2):
            self._owned = False
            self._disconnect()
            self._writing.release()


@contextmanager
def open_ledger(settings: Settings, clock: Callable[[], float] = time.time) -> Iterator[Ledger]:
    """Become the ledger's one writer, and create or upgrade its tables."""
    url = database.find_url(settings)
    with ExitStack() as stack:
        if url.get_backend_name() == "sqlite":
            stack.enter_context(database.lock_file(url))
        engine = database.create_engine(url)
        stack.callback(engine.dispose)
        ledger = Ledger(engine, settings.exporter, clock)
        stack.callback(ledger.close)
        yield ledger
