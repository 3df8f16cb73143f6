"""Keys and lines, turns in the outbox, and the end of what only old rows needed.

A worker of 0.2.0 knows nothing of keys. Its claim names `waiting_since`, so it stands still until it is replaced.
"""

from alembic import op

revision = "0010_events"
down_revision = "0009_watches"


def upgrade() -> None:
    op.execute(OUTBOX)
    op.execute(EVENTS)


# A fact's callback used to be staged by the Stripe event that caused the fact.
OUTBOX = """
    ALTER TABLE webhook_outbox ADD lane text NOT NULL DEFAULT '';
    CREATE INDEX webhook_outbox_lanes ON webhook_outbox (channel, target, lane, due_at) WHERE due_at IS NOT NULL;
    UPDATE webhook_outbox SET provider = 'billing', event_id = message ->> 'webhook_id'
    WHERE channel = 'call' AND target = 'callback' AND message ? 'webhook_id' AND NOT message ? 'headers'
      AND provider IS DISTINCT FROM 'billing';
"""

# The default comes after the column, so that the table is not rewritten. `flask migrate` then builds the index.
EVENTS = """
    ALTER TABLE webhook_events ADD number bigint, ADD key text, DROP outages, DROP revived;
    ALTER TABLE webhook_events RENAME waiting_since TO postponed_at;
    CREATE SEQUENCE webhook_events_number OWNED BY webhook_events.number;
    UPDATE webhook_events e SET number = waiting.number
    FROM (
        SELECT *, nextval('webhook_events_number') AS number
        FROM (SELECT id, provider FROM webhook_events WHERE due_at IS NOT NULL ORDER BY received_at) _
    ) waiting
    WHERE (e.id, e.provider) = (waiting.id, waiting.provider);
    ALTER TABLE webhook_events ALTER number SET DEFAULT nextval('webhook_events_number');
"""
