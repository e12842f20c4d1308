"""The tracker's charges, daily totals, meters and notices."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_HEADING = "install dag_id task_id owner queue component state cause size capacity version"
_TOTALS = (
    "attempts retries run_seconds held_seconds core_seconds gib_seconds log_bytes "
    "used idle startup failed"
)


def _list_figures() -> list[sa.Column[Any]]:
    return [
        sa.Column("day", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in _HEADING.split()),
        *(sa.Column(name, sa.Double, nullable=False) for name in _TOTALS.split()),
    ]


def upgrade() -> None:
    op.create_table(
        "charges",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("prices", sa.BigInteger, nullable=False),
        sa.Column("pod", sa.Text),
        sa.Column("sample", sa.LargeBinary),
        *_list_figures(),
    )
    op.create_index("charges_at", "charges", ["at"])
    metered = sa.text("pod IS NOT NULL")
    op.create_index(
        "charges_pod", "charges", ["pod", "at"], sqlite_where=metered, postgresql_where=metered
    )
    op.create_table("days", sa.Column("key", sa.LargeBinary, primary_key=True), *_list_figures())
    op.create_index("days_day", "days", ["day"])
    op.create_table(
        "visits",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("pod", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
        sa.Column("visit", sa.LargeBinary, nullable=False),
    )
    op.create_index("visits_pod", "visits", ["pod", "until"])
    op.create_table(
        "meters",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("booked_to", sa.Double, nullable=False),
        sa.Column("counted_to", sa.Double, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
    )
    op.create_table(
        "notices",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("attempt", sa.LargeBinary, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("family", sa.LargeBinary),
        sa.Column("raised_at", sa.Double),
        sa.Column("notice", sa.LargeBinary),
    )
    op.create_index("notices_attempt", "notices", ["attempt"])
    op.create_index("notices_raised", "notices", ["raised_at"])
