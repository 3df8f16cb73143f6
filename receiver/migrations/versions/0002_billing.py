"""Stripe billing."""

from alembic import op

revision = "0002_billing"
down_revision = "0001_events"


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(VIEWS)


TABLES = """
    CREATE TABLE stripe_events (
        id text PRIMARY KEY, type text NOT NULL, processed_at timestamptz NOT NULL DEFAULT now()
    );

    CREATE TABLE billing_orders (
        id text PRIMARY KEY, account text, account_source text, customer_id text, stripe_account text,
        livemode boolean NOT NULL, created_at timestamptz NOT NULL, version bigint NOT NULL, status text NOT NULL,
        amount_total bigint NOT NULL, amount_refunded bigint NOT NULL, currency text, payment_intent_id text,
        email text, items jsonb NOT NULL, shipping jsonb, metadata jsonb NOT NULL,
        CONSTRAINT billing_orders_status
            CHECK (status IN ('pending', 'paid', 'failed', 'partially_refunded', 'refunded'))
    );
    CREATE INDEX billing_orders_account ON billing_orders (account);
    CREATE INDEX billing_orders_customer_id ON billing_orders (customer_id);

    CREATE TABLE billing_subscriptions (
        id text PRIMARY KEY, account text, account_source text, customer_id text, stripe_account text,
        livemode boolean NOT NULL, created_at timestamptz NOT NULL, version bigint NOT NULL, status text NOT NULL,
        price_id text, current_period_end timestamptz, cancel_at timestamptz, trial_end timestamptz, session_id text,
        items jsonb NOT NULL, metadata jsonb NOT NULL
    );
    CREATE INDEX billing_subscriptions_account ON billing_subscriptions (account);
    CREATE INDEX billing_subscriptions_customer_id ON billing_subscriptions (customer_id);

    CREATE TABLE billing_disputes (
        id text PRIMARY KEY, account text, account_source text, customer_id text, stripe_account text,
        livemode boolean NOT NULL, created_at timestamptz NOT NULL, version bigint NOT NULL, status text NOT NULL,
        flags_account boolean NOT NULL, amount bigint NOT NULL, currency text, reason text,
        evidence_due_by timestamptz, charge_id text, payment_intent_id text, order_id text, subscription_id text
    );
    CREATE INDEX billing_disputes_account ON billing_disputes (account);
    CREATE INDEX billing_disputes_customer_id ON billing_disputes (customer_id);

    CREATE TABLE billing_links (id text PRIMARY KEY, account text NOT NULL);
    CREATE TABLE billing_announced (subject text PRIMARY KEY, fingerprint text NOT NULL, times jsonb NOT NULL);
    CREATE TABLE billing_fetches (key text PRIMARY KEY, began_at timestamptz NOT NULL, data jsonb NOT NULL);
    CREATE TABLE billing_policy (live boolean PRIMARY KEY, access_statuses text[] NOT NULL);
    INSERT INTO billing_policy VALUES (false, '{trialing,active,past_due}');
"""

VIEWS = """
    CREATE VIEW billing_access AS
    SELECT purchase.account, purchase.customer_id, item.product_id, item.price_id, item.quantity,
           purchase.kind, purchase.id AS granted_by
    FROM (
        SELECT 'order' AS kind, id, account, customer_id, stripe_account, livemode, items FROM billing_orders
        WHERE status IN ('paid', 'partially_refunded')
        UNION ALL
        SELECT 'subscription', id, account, customer_id, stripe_account, livemode, items FROM billing_subscriptions
        WHERE status IN (SELECT unnest(access_statuses) FROM billing_policy)
    ) purchase,
    jsonb_to_recordset(purchase.items) AS item (product_id text, price_id text, quantity bigint, shippable boolean)
    WHERE purchase.stripe_account IS NULL AND (purchase.livemode OR NOT (SELECT live FROM billing_policy))
      AND item.product_id IS NOT NULL AND NOT item.shippable;

    CREATE VIEW billing_dispute_accounts AS
    SELECT dispute.id AS dispute_id, coalesce(subscription.account, dispute.account, buyer.account) AS account,
           dispute.customer_id, dispute.flags_account
    FROM billing_disputes dispute
    LEFT JOIN billing_subscriptions subscription ON subscription.id = dispute.subscription_id
    LEFT JOIN LATERAL (
        SELECT account FROM billing_orders WHERE customer_id = dispute.customer_id AND account IS NOT NULL
        UNION
        SELECT account FROM billing_subscriptions WHERE customer_id = dispute.customer_id AND account IS NOT NULL
    ) buyer ON subscription.account IS NULL AND dispute.account IS NULL
    WHERE dispute.stripe_account IS NULL AND (dispute.livemode OR NOT (SELECT live FROM billing_policy));

    CREATE VIEW billing_accounts AS
    SELECT account, customer_id, EXISTS (
        SELECT FROM billing_dispute_accounts dispute
        WHERE dispute.flags_account
          AND (dispute.account = holder.account OR holder.account IS NULL AND dispute.customer_id = holder.customer_id)
    ) AS flagged
    FROM (
        SELECT account, customer_id FROM billing_orders WHERE stripe_account IS NULL
        UNION
        SELECT account, customer_id FROM billing_subscriptions WHERE stripe_account IS NULL
        UNION
        SELECT account, customer_id FROM billing_dispute_accounts
    ) holder
    WHERE account IS NOT NULL OR customer_id IS NOT NULL;
"""
