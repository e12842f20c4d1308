"""The times at which deadlines fall due."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "deadlines",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("rule", sa.LargeBinary, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("install", "dag_id", "run_id")),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("warned", sa.Boolean, nullable=False),
        sa.Column("status", sa.LargeBinary, nullable=False),
    )
    op.create_index("deadlines_state", "deadlines", ["state", "due_at"])
    op.create_index("deadlines_run", "deadlines", ["dag_id", "run_id"])
