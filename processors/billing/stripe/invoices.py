"""Reads an invoice, with its customer, its subscription, and what has been given back."""

from collections.abc import Mapping

from processors.billing.ledger.records import Invoice, version_at
from processors.billing.ledger.snapshot import Draft, Notice
from processors.billing.stripe import convert, subscriptions
from processors.billing.stripe.reader import Reader
from receiver.payloads import Json, dig

# With these, one read serves the invoice, its customer and its subscription.
EXPAND = ("customer", "payments", "parent.subscription_details.subscription")
REASONS = ("last_payment_error.code", "last_payment_error.decline_code", "latest_charge.outcome.reason")
# After one of these, Stripe still schedules retries, but makes none until there is a new payment method.
HARD_DECLINES = {
    *("authentication_required", "highest_risk_level", "incorrect_number", "lost_card", "pickup_card", "stolen_card"),
    *("revocation_of_all_authorizations", "revocation_of_authorization", "transaction_not_allowed"),
}
Refunded = Mapping[str, list[int]]  # This is as in `Invoice.refunds`.


def fetch(reader: Reader, invoice_id: str, refunded: Refunded | None = None) -> Invoice | None:
    return add(reader, reader.api.get(f"invoices/{invoice_id}", expand=list(EXPAND)), refunded or {})


def add(reader: Reader, found: Json, refunded: Refunded) -> Invoice | None:
    """Add an invoice, however it was read. Stripe's says nothing of refunds, so the known ones are given apart."""
    billed = dig(found, "parent.subscription_details.subscription")
    if found["status"] == "draft" and not found.get("last_finalization_error"):
        return None
    if isinstance(billed, dict):
        subscriptions.add(reader, billed | {"customer": found["customer"]})
    if found["status"] == "draft":
        reason = dig(found, "last_finalization_error.code") or "no reason given"
        reader.snapshot.drafts.append(Draft(found["id"], convert.id_of(billed), reason))
        return None

    catalogue, lines = reader.catalogue, reader.whole(found["lines"], f"invoices/{found['id']}/lines")
    catalogue.learn_by_id({dig(each, "pricing.price_details.price") for each in lines} - {None})
    refunds = dict(refunded)
    if reader.thorough or not is_plain(found):
        refunds |= {each: _refunded(reader, each) for each in convert.payments_of(found, "paid") if each not in refunds}
    amount_refunded = sum(amount for amount, _ in refunds.values())
    is_early = found.get("billing_reason") == "subscription_threshold"
    invoice = convert.invoice(
        found,
        reader.origin,
        lines=[convert.line(each, catalogue.prices, catalogue.products) for each in lines],
        refunds=refunds,
        amount_refunded=amount_refunded,
        amount_credited=_credited(reader, found, amount_refunded),
        monthly_amount=None if is_early else convert.monthly_amount(lines, catalogue.prices),
    )
    reader.add_customer(found["customer"])
    if reader.for_mail and invoice.status == "open":
        reader.snapshot.notices[invoice.id] = _notice(reader, found, invoice)
    return reader.add(invoice, found)


def is_plain(found: Json) -> bool:
    """A plain renewal's refunds are left to their own events. What gives access must be right from the start."""
    lines = found["lines"]
    sells_outright = any(dig(each, "parent.invoice_item_details.proration") is False for each in lines["data"])
    return not (sells_outright or lines["has_more"] or found.get("post_payment_credit_notes_amount"))


def _refunded(reader: Reader, payment_id: str) -> list[int]:
    which = {"payment_intent" if payment_id.startswith("pi_") else "charge": payment_id}
    return [convert.refunded(reader.api.all("refunds", **which)), version_at(reader.began_at)]


def _credited(reader: Reader, found: Json, amount_refunded: int) -> int:
    """What a credit note has refunded counts as a refund, and so not here."""
    before: int = found.get("pre_payment_credit_notes_amount") or 0
    after: int = found.get("post_payment_credit_notes_amount") or 0
    notes = reader.api.if_allowed("credit_notes", invoice=found["id"]) if after else []
    if notes is None:  # We then take the refunds to be the notes' own, unless we saw the credit without them.
        stored = Invoice.get(reader.db, found["id"])
        return before + max(after - amount_refunded, stored.amount_credited - before if stored else 0, 0)
    refunds = [each for note in notes if note["status"] != "void" for each in note.get("refunds") or []]
    by_notes: int = sum(each["amount_refunded"] for each in refunds if each.get("refund"))
    return before + after - by_notes


def _notice(reader: Reader, found: Json, invoice: Invoice) -> Notice:
    intent_id = invoice.payment_intent_id
    intent = reader.api.get(f"payment_intents/{intent_id}", expand=["latest_charge"]) if intent_id else {}
    reasons = {dig(intent, path) for path in REASONS}
    return Notice(
        name=dig(found, "customer.name") or found.get("customer_name"),
        email=invoice.email,
        may_mail=not dig(found, "customer.deleted"),
        seller=found.get("account_name"),
        needs_customer=intent.get("status") == "requires_action" or "authentication_required" in reasons,
        will_retry=not (reasons & HARD_DECLINES or found.get("auto_advance") is False),
    )
