"""Error groups and outages. The failures so far are marked as due, for the consumer to group."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "error_attempts",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("entry", sa.LargeBinary),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO error_attempts (key, ended_at, due_at) SELECT key, ended_at, 0 FROM attempts "
        "WHERE state = 'failed' AND ended_at IS NOT NULL"
    )
    op.create_index("error_attempts_entry", "error_attempts", ["entry", "ended_at"])
    due = sa.text("due_at IS NOT NULL")
    op.create_index(
        "error_attempts_due", "error_attempts", ["due_at"], sqlite_where=due, postgresql_where=due
    )
    task = ["install", "dag_id", "task_id"]
    op.create_table(
        "error_tasks",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("group_id", *task, "owner")),
        *(sa.Column(f"{at}_at", sa.Double, nullable=False) for at in ("first", "last", "returned")),
        sa.Column("quiet_since", sa.Double),
    )
    op.create_index("error_tasks_group", "error_tasks", ["group_id"])
    op.create_index("error_tasks_task", "error_tasks", [*task, "first_at"])
    op.create_table(
        "outages",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("announced_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
    )
