"""Reads a subscription, with its customer and its Checkout Session."""

from dataclasses import replace

from processors.billing.ledger.records import Item, Subscription
from processors.billing.ledger.snapshot import Notice
from processors.billing.stripe import convert, products
from processors.billing.stripe.reader import Reader
from receiver.payloads import Json, dig

WAYS_TO_PAY = (
    *("default_payment_method", "default_source"),
    *("customer.invoice_settings.default_payment_method", "customer.default_source"),
)


def fetch(reader: Reader, subscription_id: str) -> None:
    expand = ["customer", "items.data.price.product"]
    add(reader, reader.api.get(f"subscriptions/{subscription_id}", expand=expand))


def add(reader: Reader, found: Json, session: Json | None = None, seek_session: bool = True) -> Subscription:
    """Add a subscription, however it was read. A Checkout Session does not change, so it is sought only once."""
    known = Subscription.get(reader.db, found["id"])
    if seek_session and not (known or session):
        session = next(iter(reader.api.all("checkout/sessions", subscription=found["id"])), None)
    listed = reader.whole(found["items"], "subscription_items", subscription=found["id"], expand=["data.price.product"])
    reader.catalogue.learn(each["price"] for each in listed)
    items = [convert.item(each, reader.catalogue.products) for each in listed]
    items = [_priced(reader, each, found.get("currency"), known) for each in items]
    reader.add_customer(found["customer"])
    reader.snapshot.notices[found["id"]] = _notice(found)
    return reader.add(convert.subscription(found, listed, items, session, reader.origin), found)


def _priced(reader: Reader, item: Item, currency: str | None, known: Subscription | None) -> Item:
    """A price can have an amount in several currencies, and shows only that of its first unless it is asked."""
    if not currency or item.currency == currency or not item.price_id:
        return item
    for each in known.items if known else []:
        if (each.price_id, each.currency) == (item.price_id, currency):
            return replace(item, currency=currency, unit_amount=each.unit_amount)
    price = products.read(reader.api, "prices", item.price_id, "currency_options")
    return replace(item, currency=currency, unit_amount=dig(price, f"currency_options.{currency}.unit_amount"))


def _notice(found: Json) -> Notice:
    is_invoiced = found.get("collection_method") == "send_invoice"
    return Notice(
        name=dig(found, "customer.name"),
        email=dig(found, "customer.email"),
        may_mail=not dig(found, "customer.deleted"),
        has_payment_method=is_invoiced or any(dig(found, path) for path in WAYS_TO_PAY),
        on_test_clock=bool(found.get("test_clock")),
    )
