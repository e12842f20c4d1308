"""Attempts, pods, counters, the outbox and bookmarks."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _index_some(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    op.create_table(
        "records",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("progress", sa.LargeBinary, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    _index_some("records_open", "records", ["open"], "open")
    _index_some("records_due", "records", ["due_at"], "due_at IS NOT NULL")
    op.create_table(
        "attempts",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("dag_id", sa.Text, nullable=False),
        sa.Column("task_id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("map_index", sa.Integer, nullable=False),
        sa.Column("try_number", sa.Integer, nullable=False),
        sa.Column("loop", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("began_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("duration", sa.Double),
        sa.Column("cpu_seconds", sa.Double),
        sa.Column("peak_memory_bytes", sa.BigInteger),
        sa.Column("worker", sa.Text),
    )
    op.create_index("attempts_began", "attempts", ["began_at"])
    op.create_index("attempts_task", "attempts", ["dag_id", "task_id", "began_at"])
    _index_some("attempts_worker", "attempts", ["worker", "ended_at"], "worker IS NOT NULL")
    op.create_table(
        "pods",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("component", sa.Text),
        sa.Column("began_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_index("pods_ended", "pods", ["ended_at"])
    op.create_table(
        "tallies",
        sa.Column("install", sa.Text, primary_key=True),
        sa.Column("dag_id", sa.Text, primary_key=True),
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("tally", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_lane", "outbox", ["channel", "lane", "id"])
    op.create_table(
        "bookmarks",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
