"""Fetches an object of any kind, with whatever must be stored together with it. It reads, and writes nothing."""

import re
from collections.abc import Callable

from processors.billing.ledger import store
from processors.billing.ledger.snapshot import Ref, Snapshot
from processors.billing.stripe import invoices, payments, subscriptions
from processors.billing.stripe.reader import Reader

# A person or the owner's app may name an object with one of these prefixes.
NAMED_KINDS = {"cs": "session", "pi": "payment_intent", "sub": "subscription", "in": "invoice", "cus": "customer"}
STRIPE_ID = re.compile(rf"({'|'.join(NAMED_KINDS)})_\w{{1,250}}", re.ASCII)


def fetch(reader: Reader, ref: Ref) -> Snapshot:
    FETCHERS[ref.kind](reader, ref.id)
    return reader.snapshot


def ref_named(object_id: str) -> Ref | None:
    named = STRIPE_ID.fullmatch(object_id)
    return Ref(NAMED_KINDS[named[1]], object_id) if named else None


def _invoice(reader: Reader, invoice_id: str) -> None:
    """An invoice does not say that Checkout made it, but then its account and its access are the order's."""
    invoice = invoices.fetch(reader, invoice_id)
    if not (invoice and invoice.status == "paid" and invoice.customer_id) or invoice.subscription_id:
        return
    if store.order_that_made(reader.db, invoice):
        return
    intent_id = invoice.payment_intent_id
    which = {"payment_intent": intent_id} if intent_id else {"customer": invoice.customer_id}
    for session in reader.api.get("checkout/sessions", limit=100, **which)["data"]:
        if session.get("invoice") == invoice.id and session["mode"] == "payment":
            payments.fetch_session(reader, session["id"])


FETCHERS: dict[str, Callable[[Reader, str], object]] = {
    "session": payments.fetch_session,
    "payment_intent": payments.fetch_intent,
    "charge": payments.fetch_charge,
    "refund": payments.fetch_refund,
    "dispute": payments.fetch_dispute,
    "subscription": subscriptions.fetch,
    "invoice": _invoice,
    "credit_note": lambda reader, id: _invoice(reader, reader.api.get(f"credit_notes/{id}")["invoice"]),
    "invoice_payment": lambda reader, id: _invoice(reader, reader.api.get(f"invoice_payments/{id}")["invoice"]),
    "customer": lambda reader, id: reader.add_customer(reader.api.get(f"customers/{id}")),
    "product": lambda reader, id: reader.catalogue.read_product(id),
    "price": lambda reader, id: reader.catalogue.read_price(id),
}
