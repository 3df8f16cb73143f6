"""Keeps a table of Shopify's orders. It needs `CREATE TABLE shop_orders (id bigint PRIMARY KEY, status text,
updated_at timestamptz)`, and PROCESSORS=shopify_orders.
"""

from sqlalchemy import text

from receiver import on

NEWER = text("SELECT FROM shop_orders WHERE id = :id AND updated_at > CAST(:updated_at AS timestamptz)")
SAVE = text("""INSERT INTO shop_orders VALUES (:id, :financial_status, :updated_at)
               ON CONFLICT (id) DO UPDATE SET status = excluded.status, updated_at = excluded.updated_at""")


@on("shopify", "orders/create", "orders/updated", "orders/paid", key=lambda event: event.payload["id"])
def follow(event, db):
    # Shopify may deliver out of order. The key makes it safe to look first and then write.
    if not db.execute(NEWER, event.payload).rowcount:
        db.execute(SAVE, event.payload)
