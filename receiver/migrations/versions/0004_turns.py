"""Lets events wait for a service that is down.

The index that lets sources and types take turns is built afterwards by `migrate`, without locking the table.
"""

from alembic import op

revision = "0004_turns"
down_revision = "0003_identity"


def upgrade() -> None:
    op.execute(CHANGES)


CHANGES = """
    ALTER TABLE webhook_events ADD waiting_for text, ADD waiting_since timestamptz;
"""
