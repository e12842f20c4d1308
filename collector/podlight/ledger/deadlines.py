"""Stores each time that a deadline falls due, with how it stands and whether it was warned of."""

import sqlalchemy as sa

from podlight.ledger.schema import metadata

deadlines = sa.Table(
    "deadlines",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("rule", sa.LargeBinary, nullable=False),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("dag_id", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("warned", sa.Boolean, nullable=False),
    sa.Column("status", sa.LargeBinary, nullable=False),
    sa.Index("deadlines_state", "state", "due_at"),
    sa.Index("deadlines_run", "dag_id", "run_id"),
)
"""`rule` is a hash of the DAG and its rule. `status` is a `DeadlineStatus` in MessagePack."""
