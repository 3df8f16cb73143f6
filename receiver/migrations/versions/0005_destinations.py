"""What the outbox knows of each target: whether it is paused, and since when it has failed."""

from alembic import op

revision = "0005_destinations"
down_revision = "0004_turns"


def upgrade() -> None:
    op.execute(CHANGES)


CHANGES = """
    CREATE TABLE webhook_targets (
        channel text, target text, paused_at timestamptz, held_until timestamptz,
        failing_since timestamptz, failed_at timestamptz, failed_ids text[] NOT NULL DEFAULT '{}', last_error text,
        probe_at timestamptz, alerted boolean NOT NULL DEFAULT false,
        PRIMARY KEY (channel, target)
    );
    ALTER TABLE webhook_outbox ADD retried_at timestamptz;
"""
