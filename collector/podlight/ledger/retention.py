"""Keeps the ledger within its age and its size."""

from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import delete_rows
from podlight.ledger.events import closing_lines, events, failed_events
from podlight.ledger.links import delete_unused_links
from podlight.ledger.schema import attempts, metadata, pods, records
from podlight.ledger.writer import Ledger, read_bookmark

_HORIZON = "horizon"
_BATCH = 1000
_TRIM_TO = 0.95
_POSTGRESQL_ROW_BYTES = 120
"""A row's header, its share of free space and its entries in indexes, roughly."""


class LedgerSize(NamedTuple):
    """How much the ledger holds, and when its oldest attempt began."""

    size_bytes: int
    oldest_at: float | None


def read_horizon(connection: sa.Connection) -> float:
    """Attempts that began before this time may have been deleted: never count them again."""
    return float(read_bookmark(connection, _HORIZON) or 0)


def measure_ledger(connection: sa.Connection) -> LedgerSize:
    """Return the space in use. Neither database gives freed space back, but both reuse it."""
    oldest_at = connection.scalar(sa.select(sa.func.min(attempts.c.began_at)))
    if connection.dialect.name == "sqlite":
        used = "SELECT (page_count - freelist_count) * page_size"
        pages = "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        return LedgerSize(connection.exec_driver_sql(f"{used} {pages}").scalar_one(), oldest_at)
    size = 0
    for table in metadata.tables.values():
        sample = sa.select(table).limit(_BATCH).subquery()
        width = connection.scalar(
            sa.select(sa.func.avg(sa.func.pg_column_size(sample.table_valued())))
        )
        rows = connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0
        size += rows * (int(width or 0) + _POSTGRESQL_ROW_BYTES)
    return LedgerSize(size, oldest_at)


def trim_ledger(ledger: Ledger, trim_others: Callable[[Ledger], None]) -> LedgerSize:
    """Delete what is too old and, in a full ledger, the oldest of the rest, a batch at a time.

    *trim_others* deletes what other tables hold from before the horizon. Left for later, those rows
    would count toward the size, and cost more attempts than need be.
    """
    cutoff = ledger.clock() - ledger.settings.retention_days * 86400
    _delete_before(ledger, cutoff)
    trim_others(ledger)
    limit = ledger.settings.ledger_mib << 20
    with ledger.read() as connection:
        size = measure_ledger(connection)
        if size.size_bytes <= limit:
            return size
        count = connection.scalar(sa.select(sa.func.count()).select_from(attempts)) or 0
        surplus = int(count * (1 - _TRIM_TO * limit / size.size_bytes))
        began = sa.select(attempts.c.began_at).order_by(attempts.c.began_at)
        cutoff = connection.scalar(began.offset(surplus).limit(1)) or cutoff
    _delete_before(ledger, cutoff)
    trim_others(ledger)
    with ledger.read() as connection:
        return measure_ledger(connection)


def _delete_before(ledger: Ledger, cutoff: float) -> None:
    """Delete nothing that a consumer has yet to see.

    A pod ends after its attempts begin, so those that are kept keep their pods.
    """
    unconsumed = attempts.c.key.in_(sa.select(events.c.key)), attempts.c.ended_at.is_not(None)
    with ledger.read() as connection:
        needed_at = connection.scalar(
            sa.select(sa.func.min(attempts.c.began_at)).where(*unconsumed)
        )
    cutoff = min(cutoff, needed_at or cutoff)
    done = sa.exists().where(records.c.key == attempts.c.key, records.c.due_at.is_(None))
    old_attempts = sa.select(attempts.c.key).where(
        attempts.c.began_at < cutoff,
        attempts.c.ended_at.is_not(None),
        done,
        attempts.c.key.not_in(
            sa.select(closing_lines.c.key).where(closing_lines.c.due_at.is_not(None))
        ),
    )
    undescribed = pods.c.ended_at.is_(None) & pods.c.component.is_(None)
    old_pods = sa.select(pods.c.key).where(
        (pods.c.ended_at < cutoff) | (undescribed & (pods.c.began_at < cutoff))
    )
    of_attempts = attempts, records, closing_lines, failed_events
    for select, tables in ((old_attempts, of_attempts), (old_pods, (pods,))):
        while True:
            # An owner that merged a late fact meanwhile would save part of a deleted attempt.
            with ledger.exclusively(), ledger.write() as transaction:
                connection = transaction.connection
                if not (keys := connection.scalars(select.limit(_BATCH)).all()):
                    break
                for table in tables:
                    delete_rows(connection, table, keys)
                horizon = max(cutoff, read_horizon(connection))
                transaction.set_bookmark(_HORIZON, repr(horizon).encode())
    with ledger.write() as transaction:
        delete_unused_links(transaction.connection, cutoff)
