"""Sessions, search and the history of actions."""

from alembic import op

revision = "0006_operating"
down_revision = "0005_destinations"


def upgrade() -> None:
    op.execute(CHANGES)


CHANGES = """
    CREATE TABLE webhook_history (
        id text PRIMARY KEY DEFAULT gen_random_uuid()::text, at timestamptz NOT NULL DEFAULT clock_timestamp(),
        action text NOT NULL, summary text NOT NULL, note text, origin text NOT NULL, subjects text[] NOT NULL
    );
    CREATE INDEX webhook_history_at ON webhook_history (at);
    CREATE INDEX webhook_history_subjects ON webhook_history USING gin (subjects);
    CREATE TABLE webhook_forms (digest text PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), answer jsonb);
    CREATE TABLE webhook_search (start_at timestamptz PRIMARY KEY, end_at timestamptz NOT NULL, hashes int[] NOT NULL);
    CREATE INDEX webhook_search_hashes ON webhook_search USING gin (hashes);
    ALTER TABLE webhook_installation ADD password_hash text, ADD session_salt text;
    ALTER TABLE webhook_events ADD earlier_runs jsonb;
"""
