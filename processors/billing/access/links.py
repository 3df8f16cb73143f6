"""A link is a person's decision that a customer or a purchase belongs to an account. No sync overwrites it."""

from sqlalchemy import Connection

from processors.billing.access import owner
from processors.billing.objects.customer import Customer
from processors.billing.objects.invoice import Invoice
from processors.billing.objects.order import Order
from processors.billing.objects.record import Record, Row
from processors.billing.objects.subscription import Subscription
from processors.billing.run import Run
from processors.billing.tables import billing_links, upsert
from receiver.events import history
from receiver.events.history import Subject

MAX_ACCOUNT = 500  # A value of Stripe's metadata has at most this many characters.
# A link may name a row by any of these columns.
NAMED_BY: dict[type[Row], tuple[str, ...]] = {
    Customer: ("id",),
    Order: ("id", "payment_intent_id"),
    Subscription: ("id", "session_id"),
    Invoice: ("id",),
}


def find(db: Connection, object_id: str) -> Row | None:
    for of, names in NAMED_BY.items():
        for name in names:
            for found in of.where(db, of.table.c[name] == object_id, of.table.c.stripe_account.is_(None)):
                return found
    return None


def kind_of(row: Row) -> str:
    return type(row).__name__.lower()


def link(run: Run, object_id: str, account: str, note: str | None = None) -> Row | None:
    """Save the link, and apply it without reading Stripe. Return the row as it was, or None if we have not seen it."""
    found = find(run.db, object_id)
    owner.lock(run, holder := found.holder if isinstance(found, Record) else object_id)
    save(run, object_id, account, note, found)
    owner.assign(run, holder)
    return found


def save(run: Run, object_id: str, account: str, note: str | None, found: Row | None = None) -> None:
    linked_id = found.id if found else object_id
    upsert(run.db, billing_links, {"id": linked_id, "account": account})
    before = found.account if found and found.account != account else None
    subjects = [Subject(kind_of(found) if found else "id", linked_id)]
    subjects += [Subject("account", name) for name in (account, before) if name]
    summary = f"Linked {linked_id} to {account}" + (f", instead of {before}" if before else "")
    history.record(run.db, "link", summary, subjects, note)
