"""Writes a snapshot's rows, and finds the stored rows that an object at Stripe stands for."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from processors.billing.ledger import owner
from processors.billing.ledger.records import (
    Customer,
    Dispute,
    Invoice,
    Order,
    Owned,
    Record,
    Refund,
    Row,
    Subscription,
    differences,
    version_at,
)
from processors.billing.ledger.snapshot import Ref, Touched
from processors.billing.ledger.tables import upsert

KINDS: tuple[type[Row], ...] = (Customer, Order, Subscription, Invoice, Dispute, Refund)
# For each kind of object, these are the tables and columns in which its id may stand.
STANDS_IN: dict[str, list[tuple[type[Row], str]]] = {
    "session": [(Order, "id"), (Subscription, "session_id")],
    "payment_intent": [(Order, "payment_intent_id")],
    "charge": [(Refund, "charge_id")],
    "refund": [(Refund, "id")],
    "dispute": [(Dispute, "id")],
    "subscription": [(Subscription, "id")],
    "invoice": [(Invoice, "id")],
    "customer": [(Customer, "id")],
}
PARENTS: dict[str, type[Record]] = {"order_id": Order, "invoice_id": Invoice, "subscription_id": Subscription}
# Unless one of these fields has changed, no account can have.
BEARING_ON_ACCOUNTS = ("named_account", "named_by", "customer_id", "order_id", "session_id", "items", "lines")


def find(db: Connection, ref: Ref) -> Row | None:
    for of, column in STANDS_IN.get(ref.kind, []):
        for row in of.where(db, of.table.c[column] == ref.id):
            return row
    return None


def recall(db: Connection, found: Row, touched: Touched) -> None:
    """Touch a stored row and those that are read with it, as saving them anew would. Hold its holder's lock."""
    if isinstance(found, Refund):
        c = Refund.table.c
        touched.refunds += Refund.where(db, c.charge_id == found.charge_id if found.charge_id else c.id == found.id)
    elif isinstance(found, Owned) and (current := found.get(db, found.id)):
        touched.add(current, current, was_read=True)
    for column, of in PARENTS.items():
        if (parent_id := getattr(found, column, None)) and (parent := of.get(db, parent_id)):
            touched.add(parent, parent, was_read=True)


def stored(db: Connection, rows: Collection[Row]) -> dict[str, Row]:
    """Return what is stored under the ids of these rows."""
    found: dict[str, Row] = {}
    for of in KINDS:
        if ids := [row.id for row in rows if isinstance(row, of)]:
            found |= {row.id: row for row in of.where(db, of.table.c.id.in_(ids))}
    return found


def save(db: Connection, rows: Iterable[Row], before: Mapping[str, Row], touched: Touched, now: datetime) -> None:
    """Write the rows, and give them and their holders' other rows the right accounts.

    The caller must hold the holders' locks, and have read `before` under them.
    """
    merged = [_merged(row, before.get(row.id)) for row in rows]
    for of in KINDS:
        upsert(db, of.table, [asdict(row) for row in merged if isinstance(row, of) and row != before.get(row.id)])
    unsettled = set()
    for row in merged:
        was = before.get(row.id)
        if isinstance(row, Refund):
            touched.refunds.append(row)
        elif isinstance(row, Owned):
            touched.add(row, was if isinstance(was, Owned) else None, was_read=True)
            if touched.snapshot.entries or _may_move_accounts(row, was):
                unsettled.add(row.holder)
    for row in merged:
        if isinstance(row, Order | Invoice):
            unsettled |= _join_order_and_invoice(db, row, touched)
    owner.assign(db, unsettled, touched, now)


def order_that_made(db: Connection, invoice: Invoice) -> Order | None:
    c = Order.table.c
    made_it = (c.invoice_id == invoice.id) | (c.payment_intent_id == (invoice.payment_intent_id or ""))
    return next(iter(Order.where(db, c.customer_id == (invoice.customer_id or ""), made_it)), None)


def _join_order_and_invoice(db: Connection, row: Order | Invoice, touched: Touched) -> set[str]:
    """An invoice does not say that Checkout made it, and either may be stored first. Return the holder if joined."""
    if isinstance(row, Order):
        order, invoice = row, Invoice.get(db, row.invoice_id) if row.invoice_id else None
    elif row.subscription_id or row.order_id or not (found := order_that_made(db, row)):
        return set()
    else:
        order, invoice = found, row
    if not invoice or invoice.order_id == order.id:
        return set()
    joined = replace(invoice, order_id=order.id)
    upsert(db, Invoice.table, [asdict(joined)])
    touched.add(joined, invoice)
    return {joined.holder}


def _may_move_accounts(row: Row, was: Row | None) -> bool:
    """A customer may have thousands of purchases, which most changes do not concern."""
    return not was or any(getattr(row, name, None) != getattr(was, name, None) for name in BEARING_ON_ACCOUNTS)


def _merged(new: Row, old: Row | None) -> Row:
    """Return the row to store: the later of two reads, with whatever only the other one knows."""
    if old is None:
        return replace(new, version=version_at(new.read_at)) if isinstance(new, Record) else new
    later, earlier = (old, new) if old.read_at > new.read_at else (new, old)
    kept = _known_only_to(earlier, later)
    kept |= {name: value for name, value in vars(old).items() if name in (*owner.FIELDS, "version")}
    merged = replace(later, **kept)
    if isinstance(merged, Record) and differences(old, merged):
        return replace(merged, version=max(version_at(new.read_at), merged.version + 1))
    return merged


def _known_only_to(earlier: Row, later: Row) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    if isinstance(earlier, Customer) and isinstance(later, Customer) and later.deleted:
        # Deleting a customer erases their metadata, but they keep what they paid for.
        kept = {"named_account": earlier.named_account, "created_at": earlier.created_at}
    elif isinstance(earlier, Subscription) and isinstance(later, Subscription):
        kept = {"billed_products": sorted({*earlier.billed_products, *later.billed_products})}
        if not later.session_id:  # A Checkout Session does not change, so it is read only once.
            kept["session_id"] = earlier.session_id
            if earlier.named_by == "session":
                kept |= {"named_account": earlier.named_account, "named_by": "session"}
    elif isinstance(earlier, Invoice) and isinstance(later, Invoice):
        refunds = dict(later.refunds)
        for payment, (amount, version) in earlier.refunds.items():
            if payment not in refunds or version > refunds[payment][1]:
                refunds[payment] = [amount, version]
        refunded = sum(amount for amount, _ in refunds.values())
        kept = {"refunds": refunds, "amount_refunded": refunded, "order_id": later.order_id or earlier.order_id}
    return kept
