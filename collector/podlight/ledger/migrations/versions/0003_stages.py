"""Adds events, cursors and fencing, and turns each amount of cost into a row."""

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_KINDS = ("used", "idle", "startup", "failed")


def upgrade() -> None:
    _add_events()
    _move_closing_lines()
    _mark_unknown_ends()
    _move_costs("charges", "costs")
    _move_costs("days", "day_costs")

    op.drop_index("outbox_lane")
    op.alter_column("outbox", "lane", new_column_name="destination")
    op.add_column("outbox", sa.Column("retry_at", sa.Double))
    op.add_column("outbox", sa.Column("problem", sa.Text))
    op.create_index("outbox_destination", "outbox", ["channel", "destination", "id"])

    op.drop_index("visits_pod")
    op.alter_column("visits", "visit", new_column_name="usage")
    op.rename_table("visits", "shared_intervals")
    op.create_index("shared_intervals_pod", "shared_intervals", ["pod", "until"])
    op.alter_column("meters", "booked_to", new_column_name="charged_to")
    op.rename_table("meters", "allocations")


def _add_events() -> None:
    op.create_table(
        "owners",
        sa.Column("install", sa.Text, primary_key=True),
        sa.Column("token", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("key", sa.LargeBinary, nullable=False),
        sa.Column("settles", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "cursors",
        sa.Column("consumer", sa.Text, primary_key=True),
        sa.Column("install", sa.Text, primary_key=True),
        sa.Column("event_id", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "failed_events",
        sa.Column("consumer", sa.Text, primary_key=True),
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("settles", sa.Boolean, nullable=False),
        sa.Column("failed_at", sa.Double, nullable=False),
        sa.Column("retry_at", sa.Double, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
    )


def _move_closing_lines() -> None:
    """Copy the last two elements of each record's `progress`: the lines written, and the next."""
    table = op.create_table(
        "closing_lines",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("due_at", sa.Double),
        sa.Column("checksums", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    due = sa.text("due_at IS NOT NULL")
    op.create_index(
        "closing_lines_due", "closing_lines", ["due_at"], sqlite_where=due, postgresql_where=due
    )
    connection, last = op.get_bind(), b""
    select = sa.text("SELECT key, progress FROM records WHERE key > :last ORDER BY key LIMIT 5000")
    while records := connection.execute(select, {"last": last}).all():
        rows = []
        for key, progress in records:
            checksums, due_at = msgspec.msgpack.decode(progress)[4:6]
            rows.append(
                {"key": key, "due_at": due_at, "checksums": msgspec.msgpack.encode(checksums)}
            )
        connection.execute(table.insert(), rows)
        last = records[-1].key


def _mark_unknown_ends() -> None:
    """Set `counted_unknown` in the progress of attempts that have settled as unknown."""
    connection = op.get_bind()
    select = "SELECT key, progress FROM records JOIN attempts USING (key) WHERE state = 'unknown'"
    update = sa.text("UPDATE records SET progress = :progress WHERE key = :key")
    for key, blob in connection.execute(sa.text(select)).all():
        progress = msgspec.msgpack.decode(blob)
        marked = msgspec.msgpack.encode([*progress, progress[2]])
        connection.execute(update, {"key": key, "progress": marked})


def _move_costs(old: str, new: str) -> None:
    op.create_table(
        new,
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("amount", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    rows = (f"SELECT key, '{kind}', {kind} FROM {old} WHERE {kind} <> 0" for kind in _KINDS)
    op.execute(f"INSERT INTO {new} (key, kind, amount) {' UNION ALL '.join(rows)} ORDER BY 1")
    for kind in _KINDS:
        op.drop_column(old, kind)
