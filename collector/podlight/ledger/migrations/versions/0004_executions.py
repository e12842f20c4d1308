"""Executions, launches and archive pages, and each attempt's owner.

Stored records stay as they are: their form has only gained fields at its end.
"""

from collections import defaultdict

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_BATCH = 5000


class _Owned(msgspec.Struct, gc=False):
    owner: str = ""


class _FirstForm(msgspec.Struct, array_like=True, gc=False):
    """The start of an attempt's record, as far as the last field that can name an owner."""

    install: msgspec.Raw
    attempt: msgspec.Raw
    first_at: msgspec.Raw
    last_at: msgspec.Raw
    pods: msgspec.Raw
    processes: list[tuple[float, msgspec.Raw, _Owned | None, msgspec.Raw]]
    segments: msgspec.Raw
    row: _Owned | None


def upgrade() -> None:
    op.create_table(
        "executions",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("first_key", sa.LargeBinary, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
    )
    op.create_index("executions_first", "executions", ["first_key"])
    op.create_table(
        "archive_pages",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "launches",
        sa.Column("launch_id", sa.Text, primary_key=True),
        sa.Column("pod_key", sa.Text, primary_key=True),
        sa.Column("claims", sa.Boolean, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("claim", sa.LargeBinary),
    )
    op.create_index("launches_pod", "launches", ["pod_key"])
    op.add_column(
        "attempts", sa.Column("execution", sa.Integer, nullable=False, server_default="0")
    )
    op.add_column("attempts", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    _fill_owners(op.get_bind())


def _fill_owners(connection: sa.Connection) -> None:
    decode = msgspec.msgpack.Decoder(_FirstForm).decode
    attempts = sa.table("attempts", sa.column("key", sa.LargeBinary), sa.column("owner"))
    select = sa.text("SELECT key, record FROM records").execution_options(yield_per=_BATCH)
    for rows in connection.execute(select).partitions(_BATCH):
        keys = defaultdict(list)
        for key, data in rows:
            record = decode(data)
            sources = (record.row, *(started for _, _, started, _ in record.processes))
            if owners := [one.owner for one in sources if one and one.owner]:
                keys[owners[-1]].append(key)
        for owner, some in keys.items():
            connection.execute(
                attempts.update().where(attempts.c.key.in_(some)).values(owner=owner)
            )
