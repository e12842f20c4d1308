"""Holds the events that ingest appends, and where each consumer has got to.

An event only names an attempt that changed. A consumer acts on that attempt as it is now, so it
may take events late, together or out of order.
"""

from collections.abc import Collection
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import KEYS, delete_rows, execute_in, upsert
from podlight.ledger.ownership import ALL_INSTALLS, Ownership
from podlight.ledger.schema import metadata, partial_index
from podlight.ledger.writer import Transaction

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("key", sa.LargeBinary, nullable=False),
    sa.Column("settles", sa.Boolean, nullable=False),
    sqlite_autoincrement=True,
)
"""`key` is the attempt's. An event is deleted once every consumer has passed it."""

cursors = sa.Table(
    "cursors",
    metadata,
    sa.Column("consumer", sa.Text, primary_key=True),
    sa.Column("install", sa.Text, primary_key=True),
    sa.Column("event_id", sa.BigInteger, nullable=False),
)
"""The last event that each consumer has passed: of all installs, or with replicas of each one.

An install's events have one writer, so only theirs are sure to be committed in the order of ids.
"""

failed_events = sa.Table(
    "failed_events",
    metadata,
    sa.Column("consumer", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("settles", sa.Boolean, nullable=False),
    sa.Column("failed_at", sa.Double, nullable=False),
    sa.Column("retry_at", sa.Double, nullable=False),
    sa.Column("problem", sa.Text, nullable=False),
)
"""The events that a consumer failed on, set aside to be retried for as long as their attempts stay.
"""

closing_lines = sa.Table(
    "closing_lines",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("due_at", sa.Double),
    sa.Column("checksums", sa.LargeBinary, nullable=False),
    partial_index("closing_lines_due", "due_at", where="due_at IS NOT NULL"),
    sqlite_with_rowid=False,
)
"""Each attempt's `EmittedLines`. `checksums` is a MessagePack map."""

_LONGEST_PAUSE = 3600
_EVERY_INSTALL = "*"


class PendingEvent(NamedTuple):
    """An attempt that a consumer has to look at."""

    key: bytes
    settles: bool = False
    id: int = 0
    """It is 0 for a retry or a consumer's own timer, which move no cursor."""
    failed_at: float | None = None
    """When it was first set aside."""
    install: str = _EVERY_INSTALL
    """The cursor that it moves."""


def append_events(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(events.insert(), rows)


def _is_pending(consumer: str) -> sa.ColumnElement[bool]:
    cursor = sa.select(cursors.c.event_id).filter_by(consumer=consumer)
    common = sa.func.coalesce(cursor.filter_by(install=_EVERY_INSTALL).scalar_subquery(), 0)
    passed = cursor.where(cursors.c.install == events.c.install, cursors.c.event_id >= events.c.id)
    return (events.c.id > common) & ~passed.exists()


class EventCursor:
    """Reads and acknowledges one consumer's events.

    *timer* is a column of times in a table that has attempts' keys. Each is an event when it comes.
    """

    def __init__(
        self,
        consumer: str,
        limit: int,
        timer: sa.Column[Any] | None = None,
        owned: Ownership = ALL_INSTALLS,
    ) -> None:
        self.owned = owned
        self._consumer = consumer
        self._timer = timer
        now, failed = sa.bindparam("now", type_=sa.Double), failed_events.c
        self._own = own = failed.consumer == consumer
        self._failed = own & owned.match_attempt(failed.key)
        self._after = _is_pending(consumer) & owned.match(events.c.install)
        zero, never, every = (
            sa.literal(0),
            sa.cast(sa.null(), sa.Double),
            sa.literal(_EVERY_INSTALL),
        )
        install = every if owned is ALL_INSTALLS else events.c.install
        new = sa.select(events.c.key, events.c.settles, events.c.id, never, install)
        retries = sa.select(failed.key, failed.settles, zero, failed.failed_at, every)
        selects: list[Any] = [
            new.where(self._after).order_by(events.c.id),
            retries.where(self._failed, failed.retry_at <= now),
        ]
        if timer is not None:
            key, set_aside = timer.table.c.key, sa.select(failed.key).where(own)
            timers = sa.select(key, sa.false(), zero, never, every).where(owned.match_attempt(key))
            selects.append(timers.where(timer <= now, key.not_in(set_aside)))
        self._select = sa.union_all(*(one.limit(limit).subquery().select() for one in selects))

    def list_pending(self, connection: sa.Connection, now: float) -> list[PendingEvent]:
        """Return the retries and timers that are due, then the next events in order."""
        rows = connection.execute(self._select, {"now": now}).all()
        return sorted(map(PendingEvent._make, rows), key=attrgetter("id"))

    def acknowledge(self, transaction: Transaction, pending: Collection[PendingEvent]) -> None:
        """*pending* must be in the order of `list_pending`."""
        last = {event.install: event.id for event in pending if event.id}
        rows = [
            {"consumer": self._consumer, "install": install, "event_id": event_id}
            for install, event_id in last.items()
        ]
        upsert(transaction.connection, cursors, rows)
        if retried := [event.key for event in pending if event.failed_at is not None]:
            delete = failed_events.delete().where(self._own, failed_events.c.key.in_(KEYS))
            execute_in(transaction.connection, delete, retried)

    def forget(self, transaction: Transaction, keys: Collection[bytes]) -> None:
        """Delete the timers of attempts that are no longer in the ledger."""
        if self._timer is not None:
            delete_rows(transaction.connection, self._timer.table, keys)

    def set_aside(self, transaction: Transaction, event: PendingEvent, problem: str) -> None:
        """Pass *event*, and have it retried after a pause that doubles up to an hour."""
        connection, now = transaction.connection, transaction.now
        old = connection.execute(
            failed_events.select().where(self._own, failed_events.c.key == event.key)
        ).first()
        failed_at = old.failed_at if old else now
        self.acknowledge(transaction, [event])
        row = {
            "consumer": self._consumer,
            "key": event.key,
            "settles": event.settles or bool(old and old.settles),
            "failed_at": failed_at,
            "retry_at": now + min(max(now - failed_at, 1), _LONGEST_PAUSE),
            "problem": problem,
        }
        upsert(connection, failed_events, [row])

    def count_waiting(self, connection: sa.Connection) -> dict[str, int]:
        """Return how many events are `pending`, and how many `set_aside`."""
        return {
            state: connection.scalar(sa.select(sa.func.count()).where(condition)) or 0
            for state, condition in (("pending", self._after), ("set_aside", self._failed))
        }


def delete_consumed(
    transaction: Transaction, consumers: Collection[str], owned: Ownership = ALL_INSTALLS
) -> None:
    """Delete the events that all of *consumers* have passed."""
    connection = transaction.connection
    at = {(name, install): last for name, install, last in connection.execute(cursors.select())}

    def find_passed(install: str) -> int:
        places = install, _EVERY_INSTALL
        return int(min(max(at.get((name, one), 0) for one in places) for name in consumers))

    delete, common = events.delete(), find_passed(_EVERY_INSTALL)
    connection.execute(delete.where(events.c.id <= common, owned.match(events.c.install)))
    installs = filter(owned.has, {install for _, install in at})
    if further := [(one, last) for one in installs if (last := find_passed(one)) > common]:
        columns = sa.column("install", sa.Text), sa.column("last", sa.BigInteger)
        passed = sa.values(*columns, name="passed").data(further).c
        connection.execute(delete.where(events.c.install == passed[0], events.c.id <= passed[1]))
