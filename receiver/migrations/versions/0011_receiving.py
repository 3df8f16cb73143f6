"""Signed times are accepted for longer, so the nonces that earlier releases have forgotten must stay expired."""

from alembic import op

revision = "0011_receiving"
down_revision = "0010_events"


def upgrade() -> None:
    op.execute("""
        UPDATE webhook_nonces SET expires_at = expires_at + interval '18 hours';
        INSERT INTO webhook_marks (name, at)
        SELECT 'nonces since', now() - interval '300 seconds' WHERE EXISTS (SELECT FROM webhook_events);
    """)
