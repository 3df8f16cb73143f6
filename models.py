"""The tables and views, as SQLAlchemy Core. Each is defined beside the code that writes it; schema.sql explains them.

The package itself never imports this file, so an owner's own `models.py` cannot clash with it.
"""

from processors.billing.ledger.tables import (
    billing_access,
    billing_accounts,
    billing_customers,
    billing_disputes,
    billing_invoices,
    billing_mrr,
    billing_orders,
    billing_revenue,
    billing_subscriptions,
    stripe_events,
)
from receiver.admin.tables import webhook_forms
from receiver.database.tables import metadata
from receiver.events.tables import webhook_events
from receiver.ingest.tables import webhook_nonces
from receiver.monitoring.tables import webhook_tallies
from receiver.outbox.tables import webhook_outbox

__all__ = [
    "billing_access",
    "billing_accounts",
    "billing_customers",
    "billing_disputes",
    "billing_invoices",
    "billing_mrr",
    "billing_orders",
    "billing_revenue",
    "billing_subscriptions",
    "metadata",
    "stripe_events",
    "webhook_events",
    "webhook_forms",
    "webhook_nonces",
    "webhook_outbox",
    "webhook_tallies",
]
