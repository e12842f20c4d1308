"""Holds what one replica has taken for an install, until the install's owner applies it.

So replicas need no connection to each other, and facts are accepted while an owner is away.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.ledger.counters import Increment
from podlight.ledger.ownership import Ownership
from podlight.ledger.schema import metadata
from podlight.model.facts import Fact
from podlight.model.metrics.catalog import list_metrics
from podlight.stores.gzipped import compress, decompress

inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("facts", sa.Integer, nullable=False),
    sa.Column("payload", sa.LargeBinary, nullable=False),
)
"""A payload is that many facts as gzipped JSON lines or, with none, a `_StoredUpdate`."""

_ROWS_AT_ONCE = 5000
_INSERT = (
    "INSERT INTO inbox (created_at, install, facts, payload) "
    "SELECT %s, * FROM unnest(%s::text[], %s::integer[], %b::bytea[])"
)
_encode_lines = msgspec.json.Encoder().encode_lines


class _StoredUpdate(msgspec.Struct, array_like=True):
    """Add a field only at the end, with a default."""

    increments: list[tuple[str, tuple[str, ...], float]]
    changed_keys: list[bytes]


class InboxSize(NamedTuple):
    """What waits for one install."""

    facts: int
    oldest_at: float


def _post(connection: sa.Connection, now: float, rows: list[tuple[str, int, bytes]]) -> None:
    if rows:
        connection.exec_driver_sql(_INSERT, (now, *map(list, zip(*rows, strict=True))))


def post_facts(connection: sa.Connection, now: float, facts: Iterable[Fact]) -> None:
    by_install = defaultdict(list)
    for fact in facts:
        by_install[fact.install].append(fact)
    rows = [(name, len(own), compress(_encode_lines(own))) for name, own in by_install.items()]
    _post(connection, now, rows)


def peek_facts(connection: sa.Connection, owned: Ownership, most: int) -> tuple[list[int], bytes]:
    """Return the ids of the oldest rows, with about *most* facts, and those facts as JSON lines."""
    row = inbox.c
    before = sa.func.sum(row.facts).over(order_by=row.id) - row.facts
    oldest = sa.select(row.id, row.install, row.payload, before.label("before"))
    oldest = oldest.where(row.facts > 0, owned.match(row.install)).order_by(row.id)
    some = oldest.limit(_ROWS_AT_ONCE).subquery()
    # An attempt's facts then come together, and mostly take one transaction.
    select = sa.select(some.c.id, some.c.payload).order_by(some.c.install, some.c.id)
    rows = connection.execute(select.where(some.c.before < most))
    payloads = {number: decompress(payload) for number, payload in rows}
    return list(payloads), b"".join(payloads.values())


def remove(connection: sa.Connection, ids: Collection[int]) -> None:
    connection.exec_driver_sql("DELETE FROM inbox WHERE id = ANY(%s::bigint[])", (list(ids),))


def post_updates(
    connection: sa.Connection,
    now: float,
    increments: Iterable[Increment] = (),
    changed: Iterable[tuple[str, bytes]] = (),
) -> None:
    """Have owners advance counters, and append an event for each (install, attempt's key)."""
    updates = defaultdict[str, _StoredUpdate](lambda: _StoredUpdate([], []))
    for metric, labels, amount in increments:
        updates[labels[0]].increments.append((metric.name, labels, amount))
    for install, key in changed:
        updates[install].changed_keys.append(key)
    _post(connection, now, [(to, 0, msgspec.msgpack.encode(one)) for to, one in updates.items()])


def take_updates(
    connection: sa.Connection, owned: Ownership
) -> tuple[list[Increment], list[tuple[str, bytes]]]:
    """Delete and return what `post_updates` left. Apply it in the same transaction."""
    delete = inbox.delete().where(inbox.c.facts == 0, owned.match(inbox.c.install))
    metrics, increments, changed = list_metrics(), list[Increment](), list[tuple[str, bytes]]()
    for install, payload in connection.execute(delete.returning(inbox.c.install, inbox.c.payload)):
        update = msgspec.msgpack.decode(payload, type=_StoredUpdate)
        for name, labels, amount in update.increments:
            if name in metrics:  # A newer replica may count a metric that this one lacks.
                increments.append((metrics[name], labels, amount))
        changed += ((install, key) for key in update.changed_keys)
    return increments, changed


def measure_inbox(connection: sa.Connection) -> dict[str, InboxSize]:
    sums = sa.func.sum(inbox.c.facts), sa.func.min(inbox.c.created_at)
    rows = connection.execute(sa.select(inbox.c.install, *sums).group_by(inbox.c.install))
    return {install: InboxSize(facts, oldest_at) for install, facts, oldest_at in rows}
