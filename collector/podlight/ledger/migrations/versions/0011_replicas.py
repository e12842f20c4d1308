"""Lets several exporters share a ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "exporters",
        sa.Column("token", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("seen_at", sa.Double),
        sa.Column("ready", sa.Boolean, nullable=False),
    )
    op.execute("DELETE FROM owners")
    op.add_column("owners", sa.Column("placed_with", sa.Text))
    op.create_table(
        "inbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("install", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("facts", sa.Integer, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
