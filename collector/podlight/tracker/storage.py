"""Makes the tracker's keys, and keeps its times in the ledger's bookmarks."""

from hashlib import blake2b

import msgspec
import sqlalchemy as sa

from podlight.ledger.writer import Transaction, read_bookmark


def hash_key(*parts: object) -> bytes:
    return blake2b(msgspec.msgpack.encode(parts), digest_size=16).digest()


def read_time(connection: sa.Connection, name: str) -> float:
    """Return 0 if it was never written."""
    return float(read_bookmark(connection, f"tracker/{name}") or 0)


def write_time(transaction: Transaction, name: str, at: float) -> None:
    transaction.set_bookmark(f"tracker/{name}", repr(at).encode())


def keep_first_time(transaction: Transaction, name: str) -> float:
    """Return when this was first called for *name*."""
    if not (at := read_time(transaction.connection, name)):
        write_time(transaction, name, at := transaction.now)
    return at
