"""Messages that are committed with their reason and delivered afterwards, at least once.

A channel is a kind of message. Each of its lanes has one destination, and keeps its order.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.schema import outbox
from podlight.ledger.writer import Transaction

_CHUNK = 1000
_PEEK = (
    sa.select(outbox.c.id, outbox.c.payload)
    .filter_by(channel=sa.bindparam("channel"), lane=sa.bindparam("lane"))
    .order_by(outbox.c.id)
    .limit(sa.bindparam("limit", type_=sa.Integer))
)


class Backlog(NamedTuple):
    messages: int
    oldest_at: float | None


def post(transaction: Transaction, channel: str, messages: Iterable[tuple[str, bytes]]) -> None:
    """Add *messages*, each a lane and a payload."""
    rows = [
        {"channel": channel, "lane": lane, "created_at": transaction.now, "payload": payload}
        for lane, payload in messages
    ]
    if rows:
        transaction.connection.execute(outbox.insert(), rows)


def list_lanes(connection: sa.Connection, channel: str) -> list[str]:
    """Those with a message."""
    return list(connection.scalars(sa.select(outbox.c.lane).filter_by(channel=channel).distinct()))


def peek(connection: sa.Connection, channel: str, lane: str, limit: int) -> dict[int, bytes]:
    """The oldest payloads, by id."""
    rows = connection.execute(_PEEK, {"channel": channel, "lane": lane, "limit": limit})
    return {row.id: row.payload for row in rows.all()}


def remove(transaction: Transaction, ids: Collection[int]) -> None:
    ordered = sorted(ids)
    for start in range(0, len(ordered), _CHUNK):
        chunk = ordered[start : start + _CHUNK]
        transaction.connection.execute(outbox.delete().where(outbox.c.id.in_(chunk)))


def expire(transaction: Transaction, channel: str, seconds: float, most: int) -> int:
    """Drop messages older than *seconds*, and the oldest beyond *most*. Returns how many."""
    connection = transaction.connection
    ids = sa.select(outbox.c.id).filter_by(channel=channel).order_by(outbox.c.id.desc())
    beyond = connection.scalar(ids.offset(most).limit(1)) or 0
    stale = (outbox.c.created_at < transaction.now - seconds) | (outbox.c.id <= beyond)
    return connection.execute(outbox.delete().filter_by(channel=channel).where(stale)).rowcount


def measure(connection: sa.Connection, channel: str) -> Backlog:
    select = sa.select(sa.func.count(), sa.func.min(outbox.c.created_at))
    return Backlog(*connection.execute(select.where(outbox.c.channel == channel)).one())
