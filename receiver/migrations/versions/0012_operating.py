"""What the outbox, monitoring and the dashboard need."""

from alembic import op

revision = "0012_operating"
down_revision = "0011_receiving"


def upgrade() -> None:
    op.execute(INCIDENTS)
    op.execute("ALTER TABLE webhook_history ADD who text")


# An alert that has gone out does not go out again, and the end of its incident is still told.
INCIDENTS = """
    CREATE TABLE webhook_incidents (
        name text PRIMARY KEY, since timestamptz NOT NULL DEFAULT now(),
        failing_at timestamptz NOT NULL DEFAULT now(), alerted_at timestamptz
    );
    INSERT INTO webhook_incidents (name, since, alerted_at)
    SELECT name, at, at FROM webhook_marks WHERE name ~ '^(held|rejections|stuck) '
    UNION ALL
    SELECT name, at, (SELECT at FROM webhook_marks WHERE name = 'alerted ' || substr(outage.name, 8))
    FROM webhook_marks outage WHERE name ~ '^outage '
    UNION ALL
    SELECT concat_ws(' ', 'failing', channel, target), failing_since, now() FROM webhook_targets
    WHERE alerted AND channel <> 'alert' AND failing_since IS NOT NULL;
    DELETE FROM webhook_marks WHERE name ~ '^(held|rejections|stuck|outage|failing|alerted) ' OR name = 'dead summary';
    ALTER TABLE webhook_targets DROP alerted;
"""
