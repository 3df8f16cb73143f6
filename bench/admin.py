"""Times each page of the dashboard, and /metrics, with a million events stored: `bin/bench admin`."""

import argparse
import hashlib
import re
import statistics
import sys
import time
from datetime import UTC, datetime, timedelta

import requests

from receiver.events import value_index
from receiver.monitoring import hourly_counts
from receiver_dev.database import Database, temporary_database
from receiver_dev.deployment import Deployment
from receiver_dev.in_process import configured, migrate_database
from receiver_dev.servers import temporary_postgres, temporary_redis

LIMIT_MS, SEARCH_LIMIT_MS = 300, 1000
SECRET = "only-for-this-benchmark"
SETTINGS = {
    **dict.fromkeys(("STRIPE_WEBHOOK_SECRET", "GITHUB_WEBHOOK_SECRET", "SHOPIFY_WEBHOOK_SECRET"), f"whsec_{SECRET}"),
    "ADMIN_PASSWORD": SECRET,
    "API_TOKEN": SECRET,
    "WEB_CONCURRENCY": "1",
}
# Thirty days of events, oldest first. Shopify went quiet after the first thousand, which is the hard case for an
# index on time. One in 500 is dead and one in 1,000 retrying, and the newest one in 200 are pending.
EVENTS = """
    INSERT INTO webhook_events (provider, id, event_type, payload, raw_body, refs, origin, received_at, due_at,
                                processed_at, handled, attempts, error_kind, last_error, traceback)
    SELECT provider, 'evt_' || md5(n::text),
           CASE provider WHEN 'stripe' THEN (ARRAY['invoice.paid', 'invoice.created', 'charge.succeeded',
                'charge.refunded', 'customer.updated', 'customer.subscription.updated', 'checkout.session.completed'
           ])[1 + mod(n, 7)] WHEN 'github' THEN 'push' ELSE 'orders/create' END,
           body::jsonb, convert_to(body, 'UTF8'),
           CASE WHEN provider = 'stripe' THEN jsonb_build_array('cs_' || n / 10, 'cus_' || mod(n / 10, {buyers})) END,
           CASE WHEN mod(n, 10000) = 2 THEN 'backfill' ELSE 'delivery' END, at,
           CASE state WHEN 'pending' THEN at WHEN 'retrying' THEN now() + interval '1 hour' END,
           CASE WHEN state = 'processed' THEN at END, state = 'processed',
           CASE state WHEN 'pending' THEN 0 WHEN 'dead' THEN 5 ELSE 1 END, error, error, repeat(error || E'\\n', 20)
    FROM generate_series(1, {events}) n,
    LATERAL (SELECT
        CASE WHEN n <= 1000 THEN 'shopify' WHEN mod(n, 4) = 0 THEN 'github' ELSE 'stripe' END AS provider,
        CASE WHEN n > {events} * 0.995 THEN 'pending' WHEN mod(n, 500) = 1 THEN 'dead'
             WHEN mod(n, 1000) = 3 THEN 'retrying' ELSE 'processed' END AS state,
        now() - interval '30 days' * (1 - n::float / {events}) AS at,
        json_build_object('id', n, 'created', 1700000000 + n, 'livemode', true, 'data', json_build_object(
            'order_id', 'ord_' || md5(n::text), 'customer', 'customer_' || mod(n, {buyers}), 'amount', mod(n, 9000),
            'currency', 'usd', 'status', 'paid', 'note', repeat(md5(n::text), 4),
            'lines', json_build_array(json_build_object('sku', 'sku_' || mod(n, 300), 'quantity', 1 + mod(n, 3)))
        ))::text AS body) made,
    LATERAL (SELECT CASE WHEN state IN ('dead', 'retrying') THEN 'KeyError at hooks.py:' || mod(n, 7) END AS error) why
"""
OUTBOX = """
    INSERT INTO webhook_outbox (id, channel, target, message, provider, event_id, created_at, due_at, sent_at, attempts)
    SELECT md5(n::text), 'call', 'callback', jsonb_build_object('webhook_id', n), 'stripe', 'evt_' || md5(n::text), at,
           CASE WHEN mod(n, 1000) = 0 THEN now() END, CASE WHEN mod(n, 500) > 0 THEN at END, 1
    FROM generate_series(5, {events}, 5) n,
    LATERAL (SELECT now() - interval '30 days' * (1 - n::float / {events})) t (at)
"""
PURCHASE = """
    CASE WHEN mod(n, 50) > 0 THEN 'user_' || mod(n, {buyers}) END, 'cus_' || mod(n, {buyers}), true,
    now() - interval '1 second' * n, 1, now()
"""
ITEM = '"product_id": "prod_1", "price_id": "price_1", "description": "Pro", "quantity": 1, "shippable": false'
ITEM += ', "lookup_key": null, "unit_amount": 900, "currency": "usd", "interval": null, "interval_count": null'
SHARED = "id, account, customer_id, livemode, created_at, version, read_at, status"
BILLING = f"""
    INSERT INTO billing_orders ({SHARED}, amount_total, amount_received, amount_refunded, currency, email, items,
                                metadata)
    SELECT 'cs_' || n, {PURCHASE}, 'paid', 2000, 2000, 0, 'usd', 'buyer' || n || '@example.com',
           jsonb_build_array('{{{{{ITEM}, "amount_total": 2000}}}}'::jsonb), '{{{{}}}}'
    FROM generate_series(1, {{events}} / 10) n;
    INSERT INTO billing_subscriptions ({SHARED}, items, metadata, billed_products)
    SELECT 'sub_' || n, {PURCHASE}, 'active', '[{{{{{ITEM}}}}}]', '{{{{}}}}', '{{{{}}}}'
    FROM generate_series(1, {{events}} / 50) n;
    INSERT INTO billing_disputes ({SHARED}, flags_account, amount, currency, evidence_due_by)
    SELECT 'dp_' || n, {PURCHASE}, 'needs_response', true, 2000, 'usd', now() + interval '10 minutes' * n
    FROM generate_series(1, {{events}} / 1000) n
"""


def load(database: Database, events: int) -> None:
    migrate_database(database.url)
    for statement in (EVENTS, OUTBOX, BILLING):
        database.sql(statement.format(events=events, buyers=events // 40))
    with database.engine.connect() as db:
        hourly_counts.roll_up(db, lag=90)  # as a worker does every ten seconds
    database.sql("VACUUM ANALYZE")  # as autovacuum would have, over thirty days


def index(database: Database) -> None:
    """Fill the search index as the worker does, but without its pauses."""
    began, rows = time.monotonic(), -1
    database.sql("UPDATE webhook_events SET due_at = now() + interval '1 hour' WHERE due_at < now()")  # No backlog.
    with configured({"DATABASE_URL": database.url}):
        while rows < (rows := database.count("webhook_search")):
            value_index.extend()
    database.sql("VACUUM ANALYZE webhook_search")
    (table,) = database.sql("SELECT pg_size_pretty(pg_total_relation_size('webhook_search')) AS size")
    print(f"Indexed them ({table['size']}) in {time.monotonic() - began:.0f} s.")


def searches(database: Database) -> list[str]:
    (dead,) = database.sql("SELECT id FROM webhook_events WHERE attempts = 5 AND provider = 'stripe' LIMIT 1")
    old_order = f"ord_{hashlib.md5(b'5000').hexdigest()}"
    ids = (dead["id"], "cs_777", "cus_777", "user_777", "buyer777@example.com")
    values = (old_order, "1700005000", "customer_777", "sku_7", "usd", "usd&state=dead", "nobody")
    return [f"/admin/events?q={term}" for term in (*ids, *values)]


def paths(database: Database) -> list[str]:
    (dead,) = database.sql("SELECT id FROM webhook_events WHERE attempts = 5 AND provider = 'stripe' LIMIT 1")
    long_ago = f"{datetime.now(UTC) - timedelta(days=25):%Y-%m-%d}"
    filters = (
        f"at={long_ago}&key=evt_&key=stripe",
        f"until={long_ago}",
        *(f"state={state}" for state in ("processed", "pending", "retrying", "dead")),
        *(f"source={source}" for source in ("stripe", "shopify", "none")),
        *(f"type={pattern}" for pattern in ("invoice.paid", "invoice.*", "orders/*", "*none*")),
        "source=github&type=invoice.paid",
        "source=shopify&state=processed",
        "source=github&state=dead",
        "type=push&state=dead",
        "state=dead&error=KeyError+at+hooks.py:3",
        "missed=1",
    )
    return [
        "/metrics",
        "/admin/",
        "/admin/events",
        *(f"/admin/events?{query}" for query in filters),
        f"/admin/event?source=stripe&id={dead['id']}",
        "/admin/dead",
        *(f"/admin/outbox?state={state}" for state in ("unsent", "dead", "sent")),
        "/admin/account?name=user_777",
        "/admin/disputes",
        "/admin/unlinked",
    ]


def log_in(address: str) -> requests.Session:
    client = requests.Session()
    client.headers["Authorization"] = f"Bearer {SECRET}"
    (token,) = re.findall(r'name="csrf_token" value="(.+?)"', client.get(f"{address}/admin/login").text)
    client.post(f"{address}/admin/login", {"csrf_token": token, "password": SECRET}).raise_for_status()
    return client


def measure(service: Deployment, pages: list[str], repeats: int) -> float:
    """Print a line for each page, and return the slowest median. The first request counts, cold as it is."""
    client, medians = log_in(service.address), []
    print(f"{'median':>7} {'worst':>7}  (ms, of {repeats} requests)")
    for path in pages:
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            response = client.get(service.address + path)
            times.append((time.perf_counter() - began) * 1000)
            if response.status_code != 200 or "/login" in response.url:
                sys.exit(f"{path} answered {response.status_code} at {response.url}")
        cut = "  (stopped early)" if "searched only back to" in response.text else ""
        medians.append(statistics.median(times))
        print(f"{medians[-1]:7.0f} {max(times):7.0f}  {path}{cut}", flush=True)
    return max(medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if options.events < 50_000 or options.repeats < 1:
        parser.error("--events must be at least 50000, for every page to have rows, and --repeats at least 1")
    with temporary_postgres() as postgres, temporary_redis() as redis, temporary_database(postgres) as database:
        began = time.monotonic()
        load(database, options.events)
        (table,) = database.sql("SELECT pg_size_pretty(pg_total_relation_size('webhook_events')) AS size")
        print(f"Stored {options.events:,} events ({table['size']}) in {time.monotonic() - began:.0f} s.")
        with Deployment(SETTINGS | {"DATABASE_URL": database.url, "REDIS_URL": redis.url()}) as service:
            service.start("web")  # no worker, which would work off the pending events meanwhile
            slowest = measure(service, paths(database), options.repeats)
            unindexed = measure(service, searches(database), options.repeats)
            index(database)
            search = max(unindexed, measure(service, searches(database), options.repeats))
    print(f"The slowest medians: a page {slowest:.0f} ms of {LIMIT_MS}, a search {search:.0f} ms of {SEARCH_LIMIT_MS}.")
    sys.exit(slowest >= LIMIT_MS or search >= SEARCH_LIMIT_MS)


if __name__ == "__main__":
    main()
