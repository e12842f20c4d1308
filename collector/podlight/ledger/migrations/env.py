"""Alembic runs this with the connection on which `podlight.ledger.database` has begun."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="podlight_version"
)
context.run_migrations()
