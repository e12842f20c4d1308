"""Lets several exporters write one PostgreSQL ledger, each for the installs that it owns.

A replica's writing connection holds an advisory lock on its fencing token, and a second connection
sends heartbeats. When the lock is free or the heartbeats stop, another replica ends that session
and deletes the token. The delete waits for a transaction under way, and fails every later one.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.ledger import database
from podlight.ledger.database import LedgerError, explain_errors
from podlight.ledger.ownership import Ownership, exporters
from podlight.ledger.writer import ADVISORY_LOCK, Ledger, lock_name, make_token

LEASE_SECONDS = 5
"""A replica stops serving its installs this long after its last heartbeat."""
_SILENT_SECONDS = 6
"""The others then take them over."""
_UNLOCKED_SECONDS = 2
"""They wait only this long if its session has ended. If it still runs, it has noticed by then."""

_NOW = "extract(epoch FROM clock_timestamp())"
_HOLDERS = (
    "pg_locks WHERE locktype = 'advisory' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    f"AND (classid, objid::bigint, objsubid) = ({ADVISORY_LOCK}, token, 2)"
)
_BEAT = sa.text(
    f"UPDATE exporters SET seen_at = {_NOW}, ready = :ready "
    f"WHERE token = :own AND EXISTS (SELECT FROM {_HOLDERS})"
)
_LIST_DEAD = sa.text(
    f"SELECT token FROM exporters WHERE token <> :own "
    f"AND CASE WHEN EXISTS (SELECT FROM {_HOLDERS}) "
    f"THEN ready AND seen_at < {_NOW} - {_SILENT_SECONDS} "
    f"ELSE seen_at < {_NOW} - {_UNLOCKED_SECONDS} END"
)
_END_SESSION = sa.text(
    f"SELECT (SELECT pg_terminate_backend(pid) FROM {_HOLDERS}) FROM exporters WHERE token = :dead"
)
_REGISTER = sa.text(f"INSERT INTO exporters VALUES (:own, {_NOW}, false)")
_LOCK_WRITERS = {
    False: sa.select(sa.func.pg_advisory_xact_lock_shared(lock_name("writers"))),
    True: sa.select(sa.func.pg_advisory_xact_lock(lock_name("writers"))),
}


class SharedLedger(Ledger):
    """One replica's ledger. It owns no install until `adopt` is called."""

    TIMEOUT_SECONDS = 9

    def __init__(self, engine: sa.Engine, settings: Exporter, clock: Callable[[], float]) -> None:
        self._heartbeats = database.create_engine(engine.url, self.TIMEOUT_SECONDS)
        self._beat_at = self._healthy_since = -math.inf
        self._term = 0
        self._links: set[tuple[str, str]] = set()
        super().__init__(engine, settings, clock)

    def _take_over(self) -> None:
        self._take_locks()
        self._connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock_name("schema"))))
        database.upgrade_schema(self._connection)
        self._register()

    def _take_locks(self) -> None:
        self.owned = Ownership({})
        self._end_old_session()
        self._wait_for_lock(sa.func.pg_try_advisory_lock_shared(ADVISORY_LOCK))
        self._wait_for_lock(sa.func.pg_try_advisory_lock(ADVISORY_LOCK, self.token))

    def _register(self) -> None:
        """This fences off a lone exporter that has lost its connection."""
        self._connection.execute(exporters.delete().where(exporters.c.seen_at.is_(None)))
        self._connection.execute(_REGISTER, {"own": self.token})
        self._connection.commit()

    def _resume(self) -> None:
        """A replica that was fenced off joins again as a new one."""
        self._take_locks()
        if not self._has_token():
            self.token = make_token()
            self._wait_for_lock(sa.func.pg_try_advisory_lock(ADVISORY_LOCK, self.token))
            self._register()
        self._connection.commit()

    def _check_token(self) -> None:
        self._connection.execute(_LOCK_WRITERS[self._thread.exclusive])
        if not self._has_token():
            self.owned = Ownership({})
            raise LedgerError("another exporter has taken over this replica's installs")

    def adopt(self, installs: Collection[str]) -> None:
        """Own these from now on. Call it in a transaction that has read them from `owners`."""
        if (terms := self.owned.terms or {}).keys() != set(installs):
            self._term += 1
            self.owned = Ownership({one: terms.get(one, self._term) for one in installs})

    def request_links(self, pairs: Collection[tuple[str, str]]) -> None:
        self._links.update(pairs)

    def take_links(self) -> list[tuple[str, str]]:
        """Return the pairs that `request_links` was given since the last call."""
        return [self._links.pop() for _ in range(len(self._links))]

    def has_lease(self) -> bool:
        return time.monotonic() < self._beat_at + LEASE_SECONDS

    def beat(self, ready: bool) -> list[int]:
        """Renew the lease, and fence off dead replicas. Return their tokens.

        A replica is given installs once it is *ready*. This waits for no transaction of the
        process. One thread at a time may call it.
        """
        began, own = time.monotonic(), {"own": self.token}
        if not self.has_lease():
            self._healthy_since = math.inf
        try:
            with self._autocommit(self._heartbeats) as connection:
                renewed = connection.execute(_BEAT, {**own, "ready": ready}).rowcount
                self._beat_at = began if renewed else -math.inf
                self._healthy_since = min(self._healthy_since, time.monotonic())
                # After an outage of PostgreSQL's, the others need a moment to come back too.
                if not self.has_lease() or began < self._healthy_since + _UNLOCKED_SECONDS:
                    return []
                dead = list(connection.scalars(_LIST_DEAD, own))
                for token in dead:
                    connection.execute(_END_SESSION, {"dead": token})
                    connection.execute(exporters.delete().filter_by(token=token))
                return dead
        except LedgerError:
            self._beat_at = -math.inf
            raise

    @contextmanager
    def write_unfenced(self) -> Iterator[sa.Connection]:
        """Open a connection for what needs no ownership. Each statement commits by itself."""
        with self._autocommit(self._engine) as connection:
            yield connection

    @contextmanager
    def _autocommit(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        """A process that freezes between two statements then holds no lock."""
        with explain_errors(engine.url), engine.connect() as connection:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")

    def close(self) -> None:
        """Give up the token, so that the others take over at once."""
        self._beat_at = -math.inf
        super().close()
        if self._closed:
            with suppress(LedgerError), self._autocommit(self._heartbeats) as connection:
                connection.execute(exporters.delete().filter_by(token=self.token))
        self._heartbeats.dispose()
