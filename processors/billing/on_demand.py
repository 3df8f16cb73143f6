"""Syncs one object that a person or the owner's app has named, without waiting for its event."""

import re
from datetime import timedelta

from processors.billing.objects import customer, invoice, invoice_events, order, payment, subscription
from processors.billing.objects.customer import Customer
from processors.billing.objects.invoice import Invoice
from processors.billing.objects.order import Order
from processors.billing.objects.payment import PaymentRef
from processors.billing.objects.record import Row, account_in
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.stripe.answers import Answer
from processors.billing.stripe.client import StripeRefused
from receiver.database import timestamps
from receiver.payloads import Json

STRIPE_ID = re.compile(r"(cs|pi|sub|in|cus)_\w{1,250}", re.ASCII)
COLLECTIONS = {"cs": "checkout/sessions", "pi": "payment_intents"}
FRESH = timedelta(days=1)  # A Checkout Session can be paid for this long after it was made.


class NoSuchObject(Exception):
    pass


def sync(run: Run, object_id: str) -> Row | None:
    """Return what the object stands for, or None if it is no purchase, as an unpaid session is not."""
    try:
        return _sync(run, object_id)
    except StripeRefused as error:
        if error.status == 404 and object_id in str(error):
            raise NoSuchObject(
                f"Stripe has no {object_id}. Is STRIPE_SECRET_KEY of the right account and mode?"
            ) from None
        raise


def _sync(run: Run, object_id: str) -> Row | None:
    match object_id.partition("_")[0]:
        case "cs":
            return _sync_session(run, object_id)
        case "pi":
            answers.look_up(run, f"payment_intents/{object_id}")  # Stripe's lists do not say that an id is unknown.
            return next(iter(payment.sync(run, PaymentRef("payment_intents", object_id)).paid_for), None)
        case "sub":
            return subscription.sync(run, object_id)
        case "in":
            return (synced := invoice_events.sync(run, object_id, with_refunds=True)) and synced.invoice
        case _:
            customer.sync(run, object_id)
            return Customer.get(run.db, object_id)


def _sync_session(run: Run, session_id: str) -> Row | None:
    """One-time items that were sold with a subscription are only on its first invoice."""
    session = answers.look_up(run, f"checkout/sessions/{session_id}").data
    if first_invoice := session.get("subscription") and session.get("invoice"):
        invoice.fetch(run, first_invoice)  # An invoice's lock comes before its customer's.
    bought = payment.sync_session(run, session_id)
    if first_invoice:
        invoice_events.sync(run, first_invoice)
    return bought


def answer(run: Run, request: Json) -> None:
    """Serve `POST /api/sync`, which waits for the reply to appear among the stored answers."""
    object_id, c = request["id"], Order.table.c
    known = Order.where(run.db, (c.id == object_id) | (c.payment_intent_id == object_id))
    is_new = not (known or Invoice.get(run.db, object_id))
    try:
        found = sync(run, object_id)
    except NoSuchObject:
        reply: Json = {"found": False}
    else:
        # An invoice that was named by its PaymentIntent may have been known, so its own event tells of it.
        is_new &= not isinstance(found, Invoice) or found.id == object_id
        _announce_sale(run, found, is_new and _is_fresh(run, found))
        reply = {"found": True, "account": found.account if found else _named_account(run, object_id)}
    answers.keep(run.db, {request["reply_to"]: Answer(reply, answers.now(run.db))})


def _is_fresh(run: Run, found: Row | None) -> bool:
    """Anyone can open an old success page again, and that sale may have been fulfilled before our time."""
    since = max(timestamps.installation(run.db).installed_at, run.received_at - FRESH)
    return bool(found and found.created_at and found.created_at >= since)


def _announce_sale(run: Run, found: Row | None, is_fresh: bool) -> None:
    if isinstance(found, Order):
        # A declined payment is not announced, because the buyer may try again.
        if is_fresh and found.status != "failed":
            order.announce_outcome(run, found)
        else:
            order.announce_if_awaited(run, found)
    elif isinstance(found, Invoice) and is_fresh and found.status == "paid":
        invoice.announce(run, invoice.PAID, found)


def _named_account(run: Run, object_id: str) -> str | None:
    collection = COLLECTIONS.get(object_id.partition("_")[0])
    return account_in(answers.look_up(run, f"{collection}/{object_id}").data) if collection else None
