"""Grants, revocations, blocks and erasures."""

from alembic import op

revision = "0008_decisions"
down_revision = "0007_billing"


def upgrade() -> None:
    op.execute(CHANGES)


CHANGES = """
    CREATE TABLE billing_grants (
        id         text PRIMARY KEY,
        account    text NOT NULL,
        product_id text NOT NULL,
        price_id   text,
        livemode   boolean NOT NULL,
        created_at timestamptz NOT NULL DEFAULT now(),
        ends_at    timestamptz,
        note       text
    );
    CREATE INDEX billing_grants_account ON billing_grants (account);

    CREATE TABLE billing_decisions (
        action     text,
        id         text,
        account    text DEFAULT '',
        decided_at timestamptz NOT NULL DEFAULT now(),
        note       text,
        keys       text[] NOT NULL DEFAULT '{}',
        PRIMARY KEY (action, id, account)
    );

    CREATE TABLE billing_erasures (
        name    text PRIMARY KEY,
        details jsonb NOT NULL,
        step    integer NOT NULL DEFAULT 0,
        reached timestamptz
    );

    CREATE INDEX billing_links_account ON billing_links (account);

    CREATE OR REPLACE VIEW billing_access AS
    SELECT held.account, held.customer_id, held.product_id, held.price_id, held.quantity, held.kind, held.granted_by,
           held.id, price.lookup_key, product.name AS product_name,
           ARRAY(SELECT DISTINCT unnest(product.entitlements || product.features || price.features) ORDER BY 1)
           AS features, held.ends_at
    FROM (
        SELECT * FROM billing_held_items
        UNION ALL
        SELECT id, account, NULL, product_id, price_id, 1::bigint, false, 'grant', id, ends_at
        FROM billing_grants
        WHERE coalesce(ends_at > now(), true) AND (livemode OR NOT (SELECT live FROM billing_policy))
    ) held
    LEFT JOIN LATERAL (SELECT * FROM billing_products WHERE id = held.product_id OFFSET 0) product ON true
    LEFT JOIN LATERAL (SELECT * FROM billing_prices WHERE id = held.price_id OFFSET 0) price ON true
    WHERE NOT coalesce(product.shippable, held.shippable)
      AND coalesce(product.metadata @> (SELECT product_filter FROM billing_policy), true)
      AND NOT EXISTS (SELECT FROM billing_decisions WHERE action = 'revoke' AND id = held.granted_by OFFSET 0)
      AND NOT EXISTS (SELECT FROM billing_decisions WHERE action = 'block' AND id = held.account OFFSET 0);

    CREATE OR REPLACE VIEW billing_dispute_accounts AS
    SELECT id AS dispute_id, account, customer_id,
           flags_account AND NOT EXISTS (
               SELECT FROM billing_decisions
               WHERE action = 'unflag' AND id = dispute.id
                 AND account IN (dispute.account, dispute.customer_id) OFFSET 0
           ) AS flags_account
    FROM (
        SELECT id, account, customer_id, flags_account, ours, stripe_account, livemode FROM billing_disputes
        WHERE account IS NOT NULL
        UNION ALL
        SELECT DISTINCT dispute.id, buyer.account, dispute.customer_id, flags_account, ours, stripe_account, livemode
        FROM billing_disputes dispute
        LEFT JOIN (
            SELECT account, customer_id FROM billing_orders
            UNION ALL
            SELECT account, customer_id FROM billing_subscriptions
        ) buyer ON buyer.customer_id = dispute.customer_id AND buyer.account IS NOT NULL
        WHERE dispute.account IS NULL
    ) dispute
    WHERE ours AND stripe_account IS NULL AND (livemode OR NOT (SELECT live FROM billing_policy));

    CREATE VIEW billing_buyers AS
    SELECT account, customer_id
    FROM (
        SELECT account, customer_id, ours, stripe_account, livemode FROM billing_orders
        UNION ALL
        SELECT account, customer_id, ours, stripe_account, livemode FROM billing_subscriptions
        UNION ALL
        SELECT account, customer_id, ours, stripe_account, livemode FROM billing_invoices
        UNION ALL
        SELECT account, id, account IS NOT NULL, stripe_account, livemode FROM billing_customers
    ) known
    WHERE ours AND stripe_account IS NULL AND (livemode OR NOT (SELECT live FROM billing_policy));

    CREATE OR REPLACE VIEW billing_accounts AS
    SELECT account, customer_id,
           EXISTS (
               SELECT FROM billing_dispute_accounts dispute
               WHERE dispute.flags_account AND dispute.account = holder.account OFFSET 0
           ) OR account IS NULL AND EXISTS (
               SELECT FROM billing_dispute_accounts dispute
               WHERE dispute.flags_account AND dispute.customer_id = holder.customer_id OFFSET 0
           ) AS flagged,
           EXISTS (SELECT FROM billing_decisions WHERE action = 'block' AND id = holder.account OFFSET 0) AS blocked
    FROM (
        SELECT account, customer_id FROM billing_buyers
        UNION
        SELECT account, customer_id FROM billing_dispute_accounts
        UNION
        SELECT account, NULL
        FROM (
            SELECT account FROM billing_grants WHERE livemode OR NOT (SELECT live FROM billing_policy)
            UNION ALL
            SELECT id FROM billing_decisions WHERE action = 'block'
        ) decided
        WHERE NOT EXISTS (SELECT FROM billing_buyers WHERE account = decided.account OFFSET 0)
    ) holder
    WHERE account IS NOT NULL OR customer_id IS NOT NULL;
"""
