"""Customers, products, invoices and links.

The views are replaced and not dropped, because an owner's own views may depend on them.
"""

from alembic import op

revision = "0007_billing"
down_revision = "0006_operating"


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(COLUMNS)
    op.execute(VIEWS)
    op.execute(KNOWN_ACCESS)


TABLES = """
    CREATE TABLE billing_customers (
        id text PRIMARY KEY, account text, account_source text, named_account text, email text, name text,
        deleted boolean NOT NULL DEFAULT false, livemode boolean NOT NULL, stripe_account text,
        created_at timestamptz, read_at timestamptz
    );
    CREATE INDEX billing_customers_account ON billing_customers (account);
    CREATE INDEX billing_customers_email ON billing_customers (lower(email));

    CREATE TABLE billing_invoices (
        id text PRIMARY KEY, account text, account_source text, customer_id text, stripe_account text,
        livemode boolean NOT NULL, created_at timestamptz NOT NULL, version bigint NOT NULL, status text NOT NULL,
        subscription_id text, order_id text, number text, billing_reason text, amount_due bigint NOT NULL,
        amount_paid bigint NOT NULL, amount_remaining bigint NOT NULL, amount_refunded bigint NOT NULL,
        refunds jsonb NOT NULL, currency text NOT NULL, payment_intent_id text, lines jsonb NOT NULL,
        hosted_invoice_url text, invoice_pdf text, due_at timestamptz, paid_at timestamptz,
        attempt_count bigint NOT NULL, next_payment_attempt timestamptz, email text, announced_account text,
        named_account text, named_by text, ours boolean NOT NULL DEFAULT true, read_at timestamptz
    );
    CREATE INDEX billing_invoices_account ON billing_invoices (account);
    CREATE INDEX billing_invoices_customer_id ON billing_invoices (customer_id);
    CREATE INDEX billing_invoices_subscription_id ON billing_invoices (subscription_id);

    CREATE TABLE billing_products (
        id text PRIMARY KEY, name text, active boolean NOT NULL, shippable boolean NOT NULL, features text[] NOT NULL,
        entitlements text[] NOT NULL, metadata jsonb NOT NULL, livemode boolean NOT NULL, read_at timestamptz NOT NULL
    );

    CREATE TABLE billing_prices (
        id text PRIMARY KEY, product_id text NOT NULL, lookup_key text, recurring boolean NOT NULL,
        features text[] NOT NULL, livemode boolean NOT NULL, read_at timestamptz NOT NULL
    );

    CREATE TABLE billing_announced_access (
        account text PRIMARY KEY, products text[] NOT NULL, features text[], version bigint NOT NULL DEFAULT 0,
        due_at timestamptz
    );
    CREATE INDEX billing_announced_access_due_at ON billing_announced_access (due_at) WHERE due_at IS NOT NULL;

    CREATE TABLE billing_reconciled (
        listing text PRIMARY KEY, last_id text, saved_at timestamptz NOT NULL
    );
"""

SHARED = "ADD named_account text, ADD named_by text, ADD ours boolean NOT NULL DEFAULT true, ADD read_at timestamptz"
# The views are locked first, as a reader locks them, so that an app which reads them cannot deadlock with this.
COLUMNS = f"""
    LOCK billing_access, billing_accounts;
    ALTER TABLE billing_orders ADD invoice_id text, {SHARED};
    ALTER TABLE billing_subscriptions
        ADD collection_paused boolean NOT NULL DEFAULT false, ADD ended_at timestamptz, {SHARED};
    ALTER TABLE billing_disputes ADD invoice_id text, {SHARED};
    ALTER TABLE billing_announced ADD account text;
    ALTER TABLE billing_policy
        ADD access_while_collection_paused boolean NOT NULL DEFAULT true,
        ADD product_filter jsonb NOT NULL DEFAULT '{{}}';
    CREATE INDEX billing_orders_payment_intent_id ON billing_orders (payment_intent_id);
    CREATE INDEX billing_subscriptions_session_id ON billing_subscriptions (session_id);
    CREATE INDEX billing_disputes_order_id ON billing_disputes (order_id);
    CREATE INDEX billing_disputes_subscription_id ON billing_disputes (subscription_id);
"""

VIEWS = """
    CREATE OR REPLACE VIEW billing_held_items AS
    SELECT purchase.id || ':' || CASE kind WHEN 'subscription' THEN item.price_id ELSE item.place::text END AS id,
           purchase.account, purchase.customer_id, item.product_id, item.price_id, item.quantity, item.shippable,
           purchase.kind, purchase.id AS granted_by, purchase.ends_at
    FROM (
        SELECT 'order' AS kind, id, account, customer_id, stripe_account, livemode, ours, items,
               NULL::timestamptz AS ends_at
        FROM billing_orders WHERE status IN ('paid', 'partially_refunded')
        UNION ALL
        SELECT 'subscription', id, account, customer_id, stripe_account, livemode, ours, items, cancel_at
        FROM billing_subscriptions
        WHERE status IN (SELECT unnest(access_statuses) FROM billing_policy)
          AND (NOT collection_paused OR (SELECT access_while_collection_paused FROM billing_policy))
        UNION ALL
        SELECT 'invoice', id, account, customer_id, stripe_account, livemode, ours, lines, NULL
        FROM billing_invoices
        WHERE status = 'paid' AND order_id IS NULL AND (amount_refunded = 0 OR amount_refunded < amount_paid)
          AND lines @> '[{"one_time": true}]'
    ) purchase,
    ROWS FROM (
        jsonb_to_recordset(purchase.items)
        AS (product_id text, price_id text, quantity bigint, shippable boolean, one_time boolean)
    ) WITH ORDINALITY AS item (product_id, price_id, quantity, shippable, one_time, place)
    WHERE purchase.ours AND purchase.stripe_account IS NULL
      AND (purchase.livemode OR NOT (SELECT live FROM billing_policy))
      AND item.product_id IS NOT NULL AND (purchase.kind <> 'invoice' OR item.one_time);

    CREATE OR REPLACE VIEW billing_access AS
    SELECT held.account, held.customer_id, held.product_id, held.price_id, held.quantity, held.kind, held.granted_by,
           held.id, price.lookup_key, product.name AS product_name,
           ARRAY(SELECT DISTINCT unnest(product.entitlements || product.features || price.features) ORDER BY 1)
               AS features,
           held.ends_at
    FROM billing_held_items held
    LEFT JOIN billing_products product ON product.id = held.product_id
    LEFT JOIN billing_prices price ON price.id = held.price_id
    WHERE NOT coalesce(product.shippable, held.shippable)
      AND coalesce(product.metadata @> (SELECT product_filter FROM billing_policy), true);

    CREATE OR REPLACE VIEW billing_dispute_accounts AS
    SELECT id AS dispute_id, account, customer_id, flags_account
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

    CREATE OR REPLACE VIEW billing_accounts AS
    SELECT account, customer_id,
           EXISTS (
               SELECT FROM billing_dispute_accounts dispute
               WHERE dispute.flags_account AND dispute.account = holder.account OFFSET 0
           ) OR account IS NULL AND EXISTS (
               SELECT FROM billing_dispute_accounts dispute
               WHERE dispute.flags_account AND dispute.customer_id = holder.customer_id OFFSET 0
           ) AS flagged,
           false AS blocked
    FROM (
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
        WHERE ours AND stripe_account IS NULL AND (livemode OR NOT (SELECT live FROM billing_policy))
        UNION
        SELECT account, customer_id FROM billing_dispute_accounts
    ) holder
    WHERE account IS NOT NULL OR customer_id IS NOT NULL;
"""

# The access that accounts have at the upgrade is no news.
KNOWN_ACCESS = """
    INSERT INTO billing_announced_access (account, products)
    SELECT account, array_agg(DISTINCT product_id) FROM billing_access WHERE account IS NOT NULL GROUP BY account;
"""
