"""Each task's successes by run, filled from the attempts that the ledger already has."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_FILL = """
INSERT INTO task_runs (
    install, dag_id, task_id, run_id, scheduled_for, began_at, ended_at, attempts,
    seconds, longest_seconds, cpu_seconds, peak_memory_bytes, slow
)
SELECT
    install, dag_id, task_id, run_id, CAST(MIN(began_at) AS BIGINT), MIN(began_at), MAX(ended_at),
    COUNT(*), AVG(duration), MAX(duration), AVG(cpu_seconds), MAX(peak_memory_bytes), FALSE
FROM attempts
WHERE state = 'success' AND duration > 0
GROUP BY install, dag_id, task_id, run_id
"""


def upgrade() -> None:
    task = "install", "dag_id", "task_id"
    op.create_table(
        "task_runs",
        *(sa.Column(name, sa.Text, primary_key=True) for name in (*task, "run_id")),
        sa.Column("scheduled_for", sa.BigInteger, nullable=False),
        sa.Column("began_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("longest_seconds", sa.Double, nullable=False),
        sa.Column("cpu_seconds", sa.Double),
        sa.Column("peak_memory_bytes", sa.BigInteger),
        sa.Column("slow", sa.Boolean, nullable=False),
        sa.Column("attempt", sa.LargeBinary),
        sa.Column("environment", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.execute(_FILL)
    op.create_index("task_runs_ended", "task_runs", [*task, "ended_at"])
