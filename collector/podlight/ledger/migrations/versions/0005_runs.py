"""Runs, their facts and graphs, and more indexes. The runs of earlier attempts become due."""

from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_NAME = ("install", "dag_id", "run_id")
_PARTIAL_INDEXES = {
    ("state", "began_at"): "state IN ('failed', 'skipped', 'stopped', 'unknown')",
    ("install", "began_at"): "install <> ''",
    ("duration",): "duration >= 60",
    ("cpu_seconds",): "cpu_seconds >= 60",
    ("peak_memory_bytes",): "peak_memory_bytes >= 1073741824",
}


def _declare_key() -> sa.Column[Any]:
    return sa.Column("key", sa.LargeBinary, primary_key=True)


def _index_present(name: str, table: str, columns: list[str]) -> None:
    present = sa.text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, table, columns, sqlite_where=present, postgresql_where=present)


def upgrade() -> None:
    op.add_column("attempts", sa.Column("will_retry", sa.Boolean))
    op.add_column("attempts", sa.Column("run_started_at", sa.Double))
    op.add_column("attempts", sa.Column("pool", sa.Text))
    op.create_index("attempts_run", "attempts", ["run_id", "dag_id"])
    _index_present("attempts_pool", "attempts", ["pool", "ended_at"])
    _index_present("attempts_cause", "attempts", ["cause", "began_at"])
    for columns, condition in _PARTIAL_INDEXES.items():
        where = sa.text(condition)
        name = f"attempts_{columns[0]}"
        op.create_index(name, "attempts", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "runs",
        _declare_key(),
        sa.Column("execution", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in (*_NAME, "state")),
        sa.Column("started_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("ended_at", "logical_date", "late_seconds")),
        sa.Column("cleared", sa.Boolean, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("counted", sa.Boolean, nullable=False),
        sa.Column("summary", sa.LargeBinary, nullable=False),
    )
    op.create_index("runs_dag", "runs", ["dag_id", "started_at"])
    op.create_index("runs_started", "runs", ["started_at"])
    op.create_index("runs_ended", "runs", ["ended_at"])
    late = sa.text("late_seconds IS NOT NULL")
    op.create_index("runs_late", "runs", ["started_at"], sqlite_where=late, postgresql_where=late)
    op.create_table(
        "run_facts",
        _declare_key(),
        sa.Column("subject", sa.LargeBinary, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("target", sa.LargeBinary),
        sa.Column("fact", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    _index_present("run_facts_target", "run_facts", ["target"])
    op.create_index("run_facts_at", "run_facts", ["at"])
    op.create_table(
        "graph_parts",
        _declare_key(),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("parts", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("dag", sa.LargeBinary, nullable=False),
        sa.Column("entries", sa.LargeBinary, nullable=False),
    )
    op.create_index("graph_parts_dag", "graph_parts", ["dag", "at"])
    due_runs = op.create_table(
        "due_runs",
        _declare_key(),
        *(sa.Column(name, sa.Text, nullable=False) for name in _NAME),
        sa.Column("due_at", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("due_runs_due", "due_runs", ["due_at"])
    _mark_runs_due(op.get_bind(), due_runs)
    if last_end := op.get_bind().scalar(sa.text("SELECT max(ended_at) FROM attempts")):
        bookmarks = sa.table("bookmarks", sa.column("name"), sa.column("value", sa.LargeBinary))
        op.bulk_insert(bookmarks, [{"name": "tracker/runs", "value": repr(last_end).encode()}])


def _mark_runs_due(connection: sa.Connection, due_runs: sa.Table) -> None:
    """They are summarized oldest first, so that each can be compared with those before it."""
    names = ", ".join(_NAME)
    select = sa.text(f"SELECT {names}, min(began_at) FROM attempts GROUP BY {names}")
    for rows in connection.execute(select.execution_options(yield_per=5000)).partitions(5000):
        values = [
            {
                "key": blake2b(msgspec.msgpack.encode(name), digest_size=16).digest(),
                **dict(zip(_NAME, name, strict=True)),
                "due_at": began_at,
            }
            for *name, began_at in rows
        ]
        connection.execute(due_runs.insert(), values)
