"""Alembic runs this, inside the transaction that `migrate` has opened."""

from alembic import context

from receiver.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
