"""Declares the tables of error groups. They hold no message. A change here needs a migration."""

import sqlalchemy as sa

from podlight.ledger.schema import metadata, partial_index

error_attempts = sa.Table(
    "error_attempts",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("entry", sa.LargeBinary),
    sa.Column("ended_at", sa.Double, nullable=False),
    sa.Column("due_at", sa.Double),
    sa.Index("error_attempts_entry", "entry", "ended_at"),
    partial_index("error_attempts_due", "due_at", where="due_at IS NOT NULL"),
    sqlite_with_rowid=False,
)
"""Each failed attempt, with its key in `error_tasks`.

One from before this table has no entry yet, and a `due_at` that has the consumer group it.
"""

error_tasks = sa.Table(
    "error_tasks",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("group_id", sa.Text, nullable=False),
    sa.Column("install", sa.Text, nullable=False),
    sa.Column("dag_id", sa.Text, nullable=False),
    sa.Column("task_id", sa.Text, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("first_at", sa.Double, nullable=False),
    sa.Column("last_at", sa.Double, nullable=False),
    sa.Column("returned_at", sa.Double, nullable=False),
    sa.Column("quiet_since", sa.Double),
    sa.Index("error_tasks_group", "group_id"),
    sa.Index("error_tasks_task", "install", "dag_id", "task_id", "first_at"),
)
"""An entry for each group and each task that it hit, with the `ErrorHistory` of the two."""

outages = sa.Table(
    "outages",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("announced_at", sa.Double, nullable=False),
    sa.Column("last_at", sa.Double, nullable=False),
)
"""For a route and a group: when the route was told of its outage, and the last notice since."""
