"""The times in which each type of Stripe event has been watched."""

from alembic import op

revision = "0009_watches"
down_revision = "0008_decisions"


def upgrade() -> None:
    op.execute(CHANGES)


# If version 0.1.0 has run on this database, it has watched these types from the start, and no others.
CHANGES = """
    CREATE TABLE billing_watches (
        pattern text, since timestamptz, until timestamptz, PRIMARY KEY (pattern, since)
    );
    INSERT INTO billing_watches (pattern, since)
    SELECT pattern, 'epoch' FROM unnest(ARRAY[
        'checkout.session.completed', 'checkout.session.async_payment_succeeded',
        'checkout.session.async_payment_failed', 'customer.subscription.created', 'customer.subscription.updated',
        'customer.subscription.deleted', 'customer.subscription.paused', 'customer.subscription.resumed',
        'customer.updated', 'invoice.paid', 'invoice.payment_failed', 'charge.captured', 'charge.refunded',
        'charge.refund.updated', 'refund.created', 'refund.updated', 'refund.failed', 'charge.dispute.created',
        'charge.dispute.updated', 'charge.dispute.closed'
    ]) AS pattern
    WHERE EXISTS (SELECT FROM webhook_marks WHERE name = 'heartbeat') OR EXISTS (SELECT FROM stripe_events);
"""
