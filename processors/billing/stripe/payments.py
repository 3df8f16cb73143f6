"""Reads a payment whole: what it paid for, its refunds and its disputes."""

from collections import Counter
from dataclasses import replace

from processors.billing.ledger.records import Order, version_at
from processors.billing.stripe import convert, invoices, products, subscriptions
from processors.billing.stripe.convert import id_of
from processors.billing.stripe.reader import Reader
from receiver import DoNotRetry
from receiver.payloads import Json, dig

INTENT_EXPAND = ("customer", "latest_charge.refunds")
SESSION_EXPAND = ("customer", "subscription", "payment_intent.latest_charge.refunds")


class UnknownPrice(DoNotRetry):
    pass


def fetch_session(reader: Reader, session_id: str, is_disputed: bool = False) -> None:
    """One read serves an order or a subscription, unless it has many items or something has been given back."""
    expand = [*SESSION_EXPAND, "line_items.data.price.product"]
    session = reader.api.get(f"checkout/sessions/{session_id}", expand=expand)
    reader.snapshot.named_account = convert.account_in(session)
    add_session(reader, session, is_disputed)
    if reader.thorough and session.get("subscription") and session.get("invoice"):
        invoices.fetch(reader, session["invoice"])  # One-time items that were sold with the plan are only there.


def add_session(reader: Reader, session: Json, is_disputed: bool = False) -> None:
    if session.get("subscription"):
        reader.catalogue.learn(each.get("price") for each in dig(session, "line_items.data") or [])
        subscriptions.add(reader, session["subscription"] | {"customer": session["customer"]}, session)
    elif _is_order(session):
        path = f"checkout/sessions/{session['id']}/line_items"
        listed = reader.whole(session["line_items"], path, expand=["data.price.product"])
        _add_payment(reader, session["payment_intent"] or {}, session, listed, is_disputed)


def fetch_intent(reader: Reader, intent_id: str, is_disputed: bool = False) -> None:
    sessions = reader.api.all("checkout/sessions", payment_intent=intent_id)
    if session := next(filter(_is_order, sessions), None):
        fetch_session(reader, session["id"], is_disputed)
        return
    intent = reader.api.get(f"payment_intents/{intent_id}", expand=list(INTENT_EXPAND))
    reader.snapshot.named_account = convert.account_in(intent)
    # While a Checkout is still open, its PaymentIntent is no order of its own.
    listed = _named_items(reader, intent) if names_its_prices(intent) and not sessions else []
    paying = reader.api.all("invoice_payments", payment={"type": "payment_intent", "payment_intent": intent_id})
    _add_payment(reader, intent, None, listed, is_disputed, next((each["invoice"] for each in paying), None))


def add_intent(reader: Reader, intent: Json) -> None:
    _add_payment(reader, intent, None, _named_items(reader, intent), is_disputed=False)


def fetch_charge(reader: Reader, charge_id: str, is_disputed: bool = False) -> None:
    charge = reader.api.get(f"charges/{charge_id}", expand=["customer", "refunds"])
    if intent_id := id_of(charge.get("payment_intent")):
        fetch_intent(reader, intent_id, is_disputed)
    else:
        _add_payment(reader, charge, None, [], is_disputed)


def fetch_refund(reader: Reader, refund_id: str) -> None:
    found = reader.api.get(f"refunds/{refund_id}")
    fetch_payment_of(reader, found, is_disputed=False)
    # A refund of a customer's cash balance belongs to no payment, and its failure is still worth an alert.
    if refund_id not in reader.snapshot.rows and found["status"] == "failed":
        reader.add(convert.refund(found, 0, reader.origin), found)


def fetch_dispute(reader: Reader, dispute_id: str) -> None:
    fetch_payment_of(reader, reader.api.get(f"disputes/{dispute_id}"), is_disputed=True)


def prices_named(intent: Json | None) -> Counter[str]:
    """Count the price ids and lookup keys in a PaymentIntent's metadata."""
    return Counter(filter(None, map(str.strip, (dig(intent, "metadata.order_prices") or "").split(","))))


def names_its_prices(intent: Json) -> bool:
    """A PaymentIntent that nobody has tried to pay is only a basket."""
    return bool(prices_named(intent) and intent.get("latest_charge"))


def _is_order(session: Json) -> bool:
    return bool(session["mode"] == "payment" and session["status"] == "complete")


def fetch_payment_of(reader: Reader, found: Json, is_disputed: bool) -> None:
    if intent_id := id_of(found.get("payment_intent")):
        fetch_intent(reader, intent_id, is_disputed)
    elif charge_id := id_of(found.get("charge")):
        fetch_charge(reader, charge_id, is_disputed)


def _add_payment(
    reader: Reader,
    paid: Json,
    session: Json | None,
    listed: list[Json],
    is_disputed: bool,
    invoice_id: str | None = None,
) -> None:
    """`paid` is a PaymentIntent, a charge that has none, or empty for a free order. `listed` has an order's items."""
    charge = paid if paid.get("object") == "charge" else paid.get("latest_charge") or {}
    which = {"charge" if charge is paid else "payment_intent": paid.get("id")}
    refunds = _refunds(reader, paid, charge, which)
    disputes = reader.api.all("disputes", **which) if is_disputed or charge.get("disputed") else []
    refunded, answer = convert.refunded(refunds), session or paid

    order = invoice = None
    if session or listed:
        reader.catalogue.learn(each.get("price") for each in listed)
        items = [convert.order_item(each, answer["currency"], reader.catalogue.products) for each in listed]
        make = convert.session_order if session else convert.intent_order
        order = reader.add(make(answer, items, refunded, reader.origin), answer)
    # A Checkout's invoice has events of its own, which tell of everything but its refunds and disputes.
    if invoice_id := invoice_id or (order.invoice_id if order and (refunds or disputes) else None):
        invoice = invoices.fetch(reader, invoice_id, {paid["id"]: [refunded, version_at(reader.began_at)]})
    if order or disputes:
        reader.add_customer(answer.get("customer"))

    about: Json = {"customer_id": id_of(answer.get("customer"))}
    about |= {"order_id": order.id if order else None, "invoice_id": invoice.id if invoice else None}
    for place, each in enumerate(refunds):
        reader.add(replace(convert.refund(each, place, reader.origin), **about), each)
    about |= {"subscription_id": invoice.subscription_id if invoice else None}
    about |= convert.first_named(payment=None if order or invoice else paid)
    for each in disputes:
        reader.add(convert.dispute(each, reader.origin, **about), each)


def _refunds(reader: Reader, paid: Json, charge: Json, which: Json) -> list[Json]:
    """Under API versions before 2025-03-31, releasing an authorisation makes a refund of money that was never taken."""
    if not charge or paid.get("status") == "canceled":
        return []
    refunds = reader.whole(charge["refunds"], "refunds", **which)
    captured = charge.get("amount_captured") or 0
    released = charge["amount"] - captured
    if not any(each["amount"] == released for each in refunds):
        return refunds
    if (booked := reader.api.if_allowed("refunds", expand=["data.balance_transaction"], **which)) is not None:
        category = "balance_transaction.reporting_category"
        return [each for each in booked if dig(each, category) != "partial_capture_reversal"]
    # The key may not read the balance. The oldest is then the release, unless a full refund needs it to add up.
    is_refund = charge.get("refunded") and convert.refunded(refunds) <= captured
    return refunds[:-1] if refunds[-1]["amount"] == released and not is_refund else refunds


def _named_items(reader: Reader, intent: Json) -> list[Json]:
    """Return the prices that a PaymentIntent names, in the form of a Checkout Session's items."""
    named, stored = prices_named(intent), Order.get(reader.db, intent["id"])
    # A lookup key can be moved to another price, but the order stays one for the price that was bought.
    if stored and prices_named({"metadata": stored.metadata}) == named:
        named = Counter({item.price_id or "": item.quantity or 1 for item in stored.items})
    items: dict[str, Json] = {}
    for name, quantity in named.items():
        if not (price := products.find_price(reader.api, name)):
            raise UnknownPrice(
                f"metadata.order_prices of {intent['id']} names “{name}”, which is no price's id or lookup key. "
                "Correct it at Stripe, then reprocess this event."
            )
        items.setdefault(price["id"], {"price": price, "quantity": 0})["quantity"] += quantity
    return list(items.values())
