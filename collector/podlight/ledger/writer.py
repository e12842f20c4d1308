"""Gives an exporter its transactions, and fences off every other writer.

All writes use one connection. In PostgreSQL that connection holds the advisory lock, so a process
that has lost the lock has nothing to write through. An exporter that takes over also deletes the
other's fencing token, which every transaction checks. For replicas, see `shared`.
"""

import secrets
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.config.settings import Settings
from podlight.ledger import database, schema
from podlight.ledger.database import LedgerInUse, explain_errors, upsert
from podlight.ledger.ownership import ALL_INSTALLS, Ownership, OwnershipChanged, exporters, owners
from podlight.model.errors import PodlightError

ADVISORY_LOCK = 0x706F646C
_READ_TOKEN = (
    sa.select(exporters.c.token)
    .filter_by(token=sa.bindparam("token"))
    .with_for_update(read=True, key_share=True)
)
_READ_BOOKMARK = sa.select(schema.bookmarks.c.value).filter_by(name=sa.bindparam("name"))
_END_SESSION = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE pid = :pid AND backend_start = :backend_start"
)
_OWN_SESSION = sa.text(
    "SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()"
)


def make_token() -> int:
    """It is random, so a promoted standby that lacks the last commits cannot repeat one."""
    return 1 + secrets.randbelow(2**31 - 1)


def lock_name(name: str) -> int:
    """Return the key of an advisory lock."""
    return ADVISORY_LOCK << 32 | zlib.crc32(name.encode())


class Transaction:
    """All that is done through this is committed together, or not at all."""

    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self._callbacks: list[Callable[[], None]] = []

    def set_bookmark(self, name: str, value: bytes) -> None:
        upsert(self.connection, schema.bookmarks, [{"name": name, "value": value}])

    def lock(self, name: str) -> None:
        """Wait for, and then hold up, the transactions of other replicas that lock *name*."""
        if self.connection.dialect.name == "postgresql":
            self.connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock_name(name))))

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


class _ThreadState(threading.local):
    pinned: Ownership | None = None
    exclusive = False


class Ledger:
    """Any thread may use it. Both `read` and `write` raise `LedgerError` if the database fails."""

    TIMEOUT_SECONDS = 30

    def __init__(self, engine: sa.Engine, settings: Exporter, clock: Callable[[], float]) -> None:
        self.settings = settings
        self.clock = clock
        self.generation = 0
        """It rises when memory may differ from the ledger, as after a commit with no reply."""
        self.owned = ALL_INSTALLS
        """It changes only while the write lock is held."""
        self.token = make_token()
        self._engine = engine
        self._writing = threading.Lock()
        self._thread = _ThreadState()
        self._closed = False
        self._session: dict[str, object] = {}
        with explain_errors(engine.url):
            self._connection = engine.connect()
            with self._closing_on_error():
                self._take_over()

    def _take_over(self) -> None:
        connection = self._connection
        self._take_lock()
        database.upgrade_schema(connection)
        for table in (exporters, owners):
            connection.execute(table.delete())
        connection.execute(exporters.insert().values(token=self.token, ready=False))
        connection.commit()
        if connection.dialect.name == "sqlite":
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL").close()

    def _take_lock(self) -> None:
        if self._connection.dialect.name == "postgresql":
            self._end_old_session()
            self._wait_for_lock(sa.func.pg_try_advisory_lock(ADVISORY_LOCK))

    def _end_old_session(self) -> None:
        """After a network fault the server can keep the old session and its lock for hours."""
        if self._session:
            self._connection.execute(_END_SESSION, self._session)
        self._session = self._connection.execute(_OWN_SESSION).one()._asdict()

    def _wait_for_lock(self, attempt: sa.ColumnElement[bool]) -> None:
        """A session that has just ended frees its lock a moment later."""
        deadline = time.monotonic() + 2
        while not self._connection.scalar(sa.select(attempt)):
            if time.monotonic() > deadline:
                raise LedgerInUse(self._engine.url)
            time.sleep(0.05)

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
        if self._closed:
            raise LedgerInUse(self._engine.url)

    def _has_token(self) -> bool:
        return self._connection.scalar(_READ_TOKEN, {"token": self.token}) is not None

    def _check_token(self) -> None:
        self._closed = not self._has_token()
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
            self._resume()
            return self._check_token()

    def _resume(self) -> None:
        """Take the lock again on a new connection."""
        self._check_token()
        # The token's row lock must not hold up an exporter that is taking over.
        self._connection.rollback()
        self._take_lock()

    def has_lease(self) -> bool:
        """Return whether it is certain that no other exporter has taken over what `owned` lists."""
        return True

    def request_links(self, pairs: Collection[tuple[str, str]]) -> None:
        """Ask that both installs of each pair get one owner. Here they have."""

    @contextmanager
    def pin(self) -> Iterator[Ownership]:
        """If ownership changes within the block, this thread's writes raise `OwnershipChanged`.

        Use it around work that reads first and writes later: another owner may have done it since.
        """
        self._thread.pinned = owned = self.owned
        try:
            yield owned
        finally:
            self._thread.pinned = None

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """No other replica writes during a transaction that this thread opens within the block."""
        self._thread.exclusive = True
        try:
            yield
        finally:
            self._thread.exclusive = False

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with explain_errors(self._engine.url), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Open the one transaction. Facts wait meanwhile, so do nothing slow in it."""
        with self._writing, explain_errors(self._engine.url):
            self._begin()
            if (self._thread.pinned or self.owned) is not self.owned:
                with self._closing_on_error():
                    self._connection.rollback()
                raise OwnershipChanged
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
            self._closed = True
            self._disconnect()
            self._writing.release()


@contextmanager
def open_ledger(settings: Settings, clock: Callable[[], float] = time.time) -> Iterator[Ledger]:
    """Become the ledger's one writer, or one of its replicas, and create or upgrade its tables."""
    url, kind = database.find_url(settings), Ledger
    if settings.exporter.shared_ledger:
        from podlight.ledger.shared import SharedLedger

        if url.get_backend_name() == "sqlite":
            raise PodlightError(
                "wrong configuration: exporter.shared_ledger needs exporter.ledger_url"
            )
        kind = SharedLedger
    with ExitStack() as stack:
        if url.get_backend_name() == "sqlite":
            stack.enter_context(database.lock_file(url))
        engine = database.create_engine(url, kind.TIMEOUT_SECONDS)
        stack.callback(engine.dispose)
        ledger = kind(engine, settings.exporter, clock)
        stack.callback(ledger.close)
        yield ledger
