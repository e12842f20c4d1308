"""AWS Glue runs, and the claims of the attempts that follow them."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    texts = "first_run_id", "account", "install", "dag_id", "task_id", "owner", "team"
    op.create_table(
        "glue_runs",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("run_id", "job")),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        sa.Column("attempt", sa.LargeBinary),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("checked_at", sa.Double, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_index("glue_runs_job", "glue_runs", ["account", "job", "started_at"])
    op.create_index("glue_runs_first", "glue_runs", ["first_run_id"])
    op.create_index("glue_runs_attempt", "glue_runs", ["attempt"])
    op.create_index("glue_runs_started", "glue_runs", ["started_at"])
    op.create_index("glue_runs_ended", "glue_runs", ["ended_at"])
    op.create_table(
        "glue_claims",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("run_id", "job")),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("attempt", sa.LargeBinary, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("wanted_at", sa.Double, nullable=False),
    )
    op.create_index("glue_claims_run", "glue_claims", ["run_id"])
    op.create_index("glue_claims_wanted", "glue_claims", ["wanted_at"])
