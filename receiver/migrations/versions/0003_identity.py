"""What tells two events with one id apart."""

from alembic import op

revision = "0003_identity"
down_revision = "0002_billing"


def upgrade() -> None:
    op.execute(CHANGES)


CHANGES = """
    CREATE TABLE webhook_nonces (
        provider text, nonce text, digest bytea NOT NULL, expires_at timestamptz NOT NULL, PRIMARY KEY (provider, nonce)
    );
    CREATE INDEX webhook_nonces_expiry ON webhook_nonces (expires_at);

    ALTER TABLE webhook_events ADD digest bytea;
"""
