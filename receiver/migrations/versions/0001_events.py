"""Events, the outbox, and what keeps them running."""

from alembic import op

revision = "0001_events"
down_revision = None


def upgrade() -> None:
    op.execute("""
        CREATE TABLE webhook_events (
            provider text NOT NULL, id text NOT NULL, event_type text NOT NULL, payload jsonb NOT NULL,
            raw_body bytea, headers jsonb, refs jsonb,
            origin text NOT NULL DEFAULT 'delivery', quiet boolean NOT NULL DEFAULT false,
            received_at timestamptz NOT NULL DEFAULT now(), due_at timestamptz, started_at timestamptz,
            forced_at timestamptz, processed_at timestamptz, pruned_at timestamptz,
            handled boolean NOT NULL DEFAULT false, attempts integer NOT NULL DEFAULT 0,
            last_error text, error_kind text, traceback text, failures jsonb,
            outages integer NOT NULL DEFAULT 0, revived boolean NOT NULL DEFAULT false,
            reported boolean NOT NULL DEFAULT true,
            PRIMARY KEY (id, provider),
            CONSTRAINT webhook_events_done_is_not_due CHECK (due_at IS NULL OR processed_at IS NULL),
            CONSTRAINT webhook_events_pruned_is_done CHECK (pruned_at IS NULL OR processed_at IS NOT NULL)
        );
        CREATE INDEX webhook_events_due ON webhook_events (due_at) WHERE due_at IS NOT NULL;
        CREATE INDEX webhook_events_dead ON webhook_events (received_at) WHERE due_at IS NULL AND processed_at IS NULL;
        CREATE INDEX webhook_events_received ON webhook_events (received_at);
        CREATE INDEX webhook_events_source ON webhook_events (provider, received_at);
        CREATE INDEX webhook_events_type ON webhook_events (event_type, provider, received_at);
        CREATE INDEX webhook_events_missed ON webhook_events (received_at) WHERE origin = 'backfill' AND NOT quiet;
        CREATE INDEX webhook_events_refs ON webhook_events USING gin (refs jsonb_path_ops) WHERE refs IS NOT NULL;

        CREATE TABLE webhook_outbox (
            id text PRIMARY KEY, channel text NOT NULL, target text NOT NULL, message jsonb NOT NULL, body bytea,
            provider text, event_id text, created_at timestamptz NOT NULL DEFAULT now(),
            due_at timestamptz, sent_at timestamptz, attempts integer NOT NULL DEFAULT 0, last_error text,
            CONSTRAINT webhook_outbox_sent_is_not_due CHECK (due_at IS NULL OR sent_at IS NULL)
        );
        CREATE INDEX webhook_outbox_due ON webhook_outbox (channel, target, due_at) WHERE due_at IS NOT NULL;
        CREATE INDEX webhook_outbox_unsent ON webhook_outbox (created_at) WHERE sent_at IS NULL;
        CREATE INDEX webhook_outbox_created ON webhook_outbox (created_at);
        CREATE INDEX webhook_outbox_event ON webhook_outbox (event_id);

        CREATE TABLE webhook_marks (name text PRIMARY KEY, at timestamptz NOT NULL, count bigint NOT NULL DEFAULT 0);
        CREATE TABLE webhook_tallies (
            hour timestamptz, provider text, origin text, count bigint NOT NULL, PRIMARY KEY (hour, provider, origin)
        );
        CREATE TABLE webhook_installation (
            installed_at timestamptz PRIMARY KEY DEFAULT date_trunc('second', now()),
            secret text NOT NULL DEFAULT gen_random_uuid()::text || gen_random_uuid()::text
        );
        INSERT INTO webhook_installation DEFAULT VALUES;
    """)
    # Compressing the body is most of what an insert costs, and lz4 is much the quicker. Not every build has it.
    op.execute("""
        DO $$ BEGIN
            ALTER TABLE webhook_events ALTER payload SET COMPRESSION lz4, ALTER raw_body SET COMPRESSION lz4;
        EXCEPTION WHEN feature_not_supported THEN NULL;
        END $$
    """)
