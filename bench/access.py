"""Times the API of access with many accounts, and a change to a product with many holders."""

import statistics
import time

import click
import requests

from bench.admin import ITEM, SHARED
from bench.rig import Rig, rig

TOKEN = "the-api-token-of-the-benchmarks"
SUBSCRIBERS = f"""
    INSERT INTO billing_subscriptions ({SHARED}, items, metadata, billed_products)
    SELECT 'sub_' || n, 'user_' || n, 'cus_' || n, false, now(), 1, now(), 'active',
           replace('[{{{ITEM}}}]', 'prod_1', %s)::jsonb, '{{}}', '{{}}'
    FROM generate_series(%s, %s) n;
    INSERT INTO billing_told (kind, id) SELECT 'access', account FROM billing_subscriptions ON CONFLICT DO NOTHING;
    ANALYZE
"""


def median_ms(parts: Rig, path: str) -> float:
    times = []
    with requests.Session() as client:
        for _ in range(50):
            began = time.perf_counter()
            client.get(parts.service.address + path, headers={"Authorization": f"Bearer {TOKEN}"}).raise_for_status()
            times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def cursors(parts: Rig) -> list[str]:
    """Walk the whole listing, and return each page's `after`."""
    found, headers = [""], {"Authorization": f"Bearer {TOKEN}"}
    url = f"{parts.service.address}/api/access"
    while after := requests.get(url, {"limit": "1000", "after": found[-1]}, headers=headers, timeout=30).json()["next"]:
        found.append(after)
    return found


def change_product(parts: Rig, product: dict[str, object], holders: int) -> float:
    """Return the seconds until every holder's `access.changed` has been recorded."""
    service, began = parts.service, time.monotonic()
    service.accept(service.sender.sign("stripe", parts.stripe.event("product.updated", product)))
    while service.count("webhook_events WHERE event_type = 'access.changed'") < holders:
        time.sleep(0.5)
    return time.monotonic() - began


@click.command(help=__doc__)
@click.option("--accounts", default=100_000, type=click.IntRange(2000))
@click.option("--holders", default=20_000, type=click.IntRange(1))
def main(accounts: int, holders: int) -> None:
    with rig(API_TOKEN=TOKEN) as few, rig(API_TOKEN=TOKEN) as many:
        product = many.stripe.product(metadata={"features": "api"})
        few.service.sql(SUBSCRIBERS, "prod_1", 1, 1000)
        many.service.sql(SUBSCRIBERS, product["id"], 1, holders)
        many.service.sql(SUBSCRIBERS, "prod_1", holders + 1, accounts)
        few.service.start("web")
        many.service.start("web")
        for what, path in (("One account", "/api/access/user_777"), ("A page of 100", "/api/access")):
            small, large = median_ms(few, path), median_ms(many, path)
            click.echo(f"{what}: {large:.1f} ms with {accounts:,} accounts, {large / small:.2f} times that with 1,000")
        began, pages = time.monotonic(), cursors(many)
        click.echo(f"The whole listing: {len(pages)} pages in {time.monotonic() - began:.1f} s")
        ratio = median_ms(many, f"/api/access?after={pages[-1]}") / median_ms(many, "/api/access")
        click.echo(f"A late page: {ratio:.2f} times the first")
        many.service.start("worker")
        seconds = change_product(many, product, holders)
        click.echo(f"A change to a product: {holders:,} holders were told in {seconds:.0f} s")


if __name__ == "__main__":
    main()
