"""Holds messages that are committed with their reason and delivered afterwards, at least once.

A channel is a kind of message. Each of its destinations has a queue, which keeps its order.
"""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import KEYS, execute_in
from podlight.ledger.schema import outbox
from podlight.ledger.writer import Transaction
from podlight.model.errors import PodlightError

_SHORTEST_RETRY = 600
_READY = outbox.c.retry_at.is_(None) | (outbox.c.retry_at <= sa.bindparam("now"))
_LIST = sa.select(outbox.c.destination).filter_by(channel=sa.bindparam("channel")).distinct()
_PEEK = (
    sa.select(outbox.c.id, outbox.c.payload, outbox.c.created_at, outbox.c.problem)
    .filter_by(channel=sa.bindparam("channel"), destination=sa.bindparam("destination"))
    .where(_READY)
    .order_by(outbox.c.id)
    .limit(sa.bindparam("limit", type_=sa.Integer))
)
_DELETE = outbox.delete().where(outbox.c.id.in_(KEYS))


class MessageRefused(PodlightError):
    """A destination that works will not take this message."""


class QueuedMessage(NamedTuple):
    """One message in the outbox. It has a `problem` if it was ever set aside."""

    id: int
    payload: bytes
    created_at: float
    problem: str | None


class OutboxSize(NamedTuple):
    """What one channel holds. The first two leave out the messages that are set aside."""

    queued: int = 0
    oldest_at: float | None = None
    set_aside: int = 0


def post(transaction: Transaction, channel: str, messages: Iterable[tuple[str, bytes]]) -> None:
    """Add *messages*, each a destination and a payload."""
    common = {"channel": channel, "created_at": transaction.now}
    if rows := [{**common, "destination": to, "payload": payload} for to, payload in messages]:
        transaction.connection.execute(outbox.insert(), rows)


def list_destinations(connection: sa.Connection, channel: str) -> list[str]:
    """Return those that have a message."""
    return list(connection.scalars(_LIST, {"channel": channel}))


def peek(
    connection: sa.Connection, channel: str, destination: str, limit: int, now: float = 0
) -> list[QueuedMessage]:
    """Return the oldest messages. Those set aside are among them once their retry is due."""
    values = {"channel": channel, "destination": destination, "limit": limit, "now": now}
    return [QueuedMessage(*row) for row in connection.execute(_PEEK, values).all()]


def remove(transaction: Transaction, messages: Iterable[QueuedMessage]) -> None:
    execute_in(transaction.connection, _DELETE, [message.id for message in messages])


def set_aside(transaction: Transaction, message: QueuedMessage, problem: str) -> None:
    """Take *message* out of its queue. It is tried again each time that its age has doubled."""
    retry_at = transaction.now + max(transaction.now - message.created_at, _SHORTEST_RETRY)
    update = outbox.update().filter_by(id=message.id)
    transaction.connection.execute(update.values(retry_at=retry_at, problem=problem))


def expire(transaction: Transaction, channel: str, seconds: float, most: int) -> int:
    """Drop messages older than *seconds*, and the oldest beyond *most*. Returns how many."""
    connection = transaction.connection
    ids = sa.select(outbox.c.id).filter_by(channel=channel).order_by(outbox.c.id.desc())
    beyond = connection.scalar(ids.offset(most).limit(1)) or 0
    stale = (outbox.c.created_at < transaction.now - seconds) | (outbox.c.id <= beyond)
    return connection.execute(outbox.delete().filter_by(channel=channel).where(stale)).rowcount


def measure(connection: sa.Connection, channel: str) -> OutboxSize:
    queued_at = sa.case((outbox.c.retry_at.is_(None), outbox.c.created_at))
    sums = sa.func.count(queued_at), sa.func.min(queued_at), sa.func.count(outbox.c.retry_at)
    return OutboxSize(
        *connection.execute(sa.select(*sums).where(outbox.c.channel == channel)).one()
    )
