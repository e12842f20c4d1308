"""`upsert` means the same in both databases, though it reaches them in different ways."""

import pytest
import sqlalchemy as sa

from podlight.ledger.database import upsert

TABLE = sa.Table(
    "examples",
    sa.MetaData(),
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("text", sa.Text),
    sa.Column("flag", sa.Boolean),
    sa.Column("whole", sa.BigInteger),
    sa.Column("real", sa.Double),
)


@pytest.fixture
def connection(in_process):
    with in_process.ledger.write() as transaction:
        TABLE.create(transaction.connection)
        yield transaction.connection


def write(connection, *rows, **options):
    upsert(connection, TABLE, [dict(zip(TABLE.c.keys(), r, strict=True)) for r in rows], **options)
    return list(map(tuple, connection.execute(TABLE.select().order_by(TABLE.c.key))))


def test_values_come_back_exactly(connection):
    rows = [
        (b"", "", False, -(2**63), 5e-324),
        (b"\0", None, None, None, None),
        (b"a", "null", True, 2**63 - 1, 1798891200.1234567),
        (bytes(range(255, 0, -1)), "'\"\\ %s $1 \n é 🚀", True, 3.0, 1e300),
    ]
    assert write(connection, *rows) == rows


def test_rows_of_one_key_apply_in_order_and_leave_what_is_kept(connection):
    rows = [(b"k", text, None, number, 0.5) for number, text in enumerate("abc", 1)]
    assert write(connection, *rows, keep=("text",)) == [(b"k", "a", None, 3, 0.5)]
    assert write(connection, *rows, add=("whole",)) == [(b"k", "a", None, 9, 0.5)]
