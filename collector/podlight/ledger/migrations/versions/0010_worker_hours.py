"""How each shared worker spent each hour."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    figures = "starts", "start_seconds", "seconds", "idle_seconds"
    op.create_table(
        "worker_hours",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("pod", "install", "queue")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("at", *figures)),
    )
    op.create_index("worker_hours_at", "worker_hours", ["at"])
    op.create_index("worker_hours_pod", "worker_hours", ["pod", "at"])
