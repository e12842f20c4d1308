"""What the tracker's parts share in using the ledger."""

from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa

from podlight.ledger.writer import Transaction, read_bookmark

_CHUNK = 500


def hash_key(*parts: object) -> bytes:
    return blake2b(msgspec.msgpack.encode(parts), digest_size=16).digest()


def match_keys(column: sa.Column[Any], keys: Collection[Any]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that together cover *keys*, each short enough for one statement."""
    ordered = sorted(keys)
    for start in range(0, len(ordered), _CHUNK):
        yield column.in_(ordered[start : start + _CHUNK])


def load_rows(connection: sa.Connection, table: sa.Table, keys: Collection[Any]) -> dict[Any, Any]:
    return {
        row.key: row
        for chunk in match_keys(table.c.key, keys)
        for row in connection.execute(table.select().where(chunk))
    }


def delete_rows(connection: sa.Connection, table: sa.Table, keys: Collection[Any]) -> None:
    for chunk in match_keys(table.c.key, keys):
        connection.execute(table.delete().where(chunk))


def read_time(connection: sa.Connection, name: str) -> float:
    """0 if it was never written."""
    return float(read_bookmark(connection, f"tracker/{name}") or 0)


def write_time(transaction: Transaction, name: str, at: float) -> None:
    transaction.set_bookmark(f"tracker/{name}", repr(at).encode())


def keep_first_time(transaction: Transaction, name: str) -> float:
    """When this was first called for *name*."""
    if not (at := read_time(transaction.connection, name)):
        write_time(transaction, name, at := transaction.now)
    return at
