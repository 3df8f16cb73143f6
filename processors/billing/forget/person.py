"""Finds what we hold of a person, says what forgetting them will erase, and erases it from billing's rows."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select, tuple_, union, update

from processors.billing import settings
from processors.billing.access import decisions, summary
from processors.billing.access.decisions import Refused
from processors.billing.forget import bodies, later, sweep
from processors.billing.forget.details import ERASED, ID_KEYS, Details, found_in, objects, personal_keys
from processors.billing.ledger import locks, owner
from processors.billing.ledger.records import Customer, Dispute, Invoice, Order, Owned, Record, Subscription
from processors.billing.ledger.snapshot import Touched
from processors.billing.ledger.tables import billing_access_history, billing_decisions, billing_grants
from receiver.events import history
from receiver.events.history import Subject
from receiver.events.tables import webhook_history
from receiver.words import counted

KINDS: tuple[type[Record], ...] = (Order, Subscription, Invoice, Dispute)
DELIVERY = re.compile("shipping|collected_information")
customer, order = Customer.table.c, Order.table.c


@dataclass(frozen=True)
class Person:
    name: str
    is_account: bool
    rows: list[Owned]
    details: Details
    events: int  # This many events are known to be theirs. The search may find more.
    payers: list[str]  # These are other people, who paid for something of this account's.
    namesakes: list[str]  # These other accounts have one of the person's email addresses, and keep it.

    @property
    def digest(self) -> str:
        """A form carries this, so that it erases nobody whom its page did not show."""
        return hashlib.sha256(" ".join(sorted(row.id for row in self.rows)).encode()).hexdigest()

    def to_erase(self) -> Iterator[str]:
        if values := sorted(self.details.values, key=lambda value: ("@" not in value, value)):
            yield f"These details: {'; '.join(values)}"
        if ids := [row.id for row in self.rows if isinstance(row, Customer)]:
            yield f"The name and email address of {', '.join(ids)}"
        counts = {of.__name__.lower(): sum(isinstance(row, of) for row in self.rows) for of in KINDS[:3]}
        if bought := [counted(count, kind) for kind, count in counts.items() if count]:
            yield f"Addresses, personal metadata and links to Stripe's invoice pages, in {', '.join(bought)}"
        if others := sorted({row.account for row in self.rows if row.account} - {self.name}):
            yield f"The same in what they bought for {', '.join(others)}"
        yield f"Names, addresses, emails and phone numbers in {counted(self.events, 'event')} and the outbox"
        yield "Mails to them, sent or not, the notes about them, and any mention of these details elsewhere"

    def to_keep(self) -> Iterator[str]:
        yield "Amounts, access, ids, the names of products and the account's own name"
        yield "Other sellers' events that have none of the details above, until they are pruned"
        yield "All that Stripe, your app, your logs and your backups hold. Delete the customer at Stripe too"
        if payers := ", ".join(self.payers):
            yield f"The name and address of {payers}, who paid for something of this account's"
        if others := ", ".join(self.namesakes):
            yield f"The same email address where it belongs to {others}. If that is the same person, forget it too"


def find(db: Connection, name: str) -> Person:
    """`name` is an account, a Stripe customer, or the order of a guest."""
    found = summary.look_up(db, decisions.checked_account(name))
    claims = owner.claims_of(db, [each.id for each in found.customers])
    behind = {id: owner.person_behind(theirs) for id, theirs in claims.items()}
    customers = [each for each in found.customers if each.id == name or behind[each.id] in (name, None)]
    payers = [f"{behind[each.id]} ({each.id})" for each in found.customers if each not in customers]
    rows = _with_purchases(db, [*customers, *found.orders, *found.subscriptions, *found.invoices, *found.disputes])
    rows = rows or _with_purchases(db, [*Order.where(db, order.id == name, order.customer_id.is_(None))])
    emails = {email.lower() for row in rows if (email := getattr(row, "email", None))}
    # Stripe makes a new customer, or none, for each Checkout that names none. Those without an account are theirs too.
    alike = Customer.where(db, func.lower(customer.email).in_(emails), customer.account.is_(None))
    guests = Order.where(db, func.lower(order.email).in_(emails), order.account.is_(None), order.customer_id.is_(None))
    rows = _with_purchases(db, [*rows, *guests, *(each for each in alike if not _buys_for_an_account(db, each))])
    is_account = not name.startswith("cus_") and all(row.id != name for row in rows)
    is_account |= any(row.account == name for row in rows)

    columns = [asdict(row) for row in rows]
    ids = {row[column] for row in columns for column in later.ID_COLUMNS if row.get(column)}
    ids |= {row["customer_id"] for row in columns if row.get("customer_id")} - {each.id for each in found.customers}
    ids |= set() if is_account else {name}
    payloads = _their_payloads(db, name, ids)
    if not (rows or payloads or found.known):
        raise Refused(
            f"Nothing is known of “{name}”. Give an account or a customer's id; a search finds them by email."
        )
    ids |= _unstored_ids(db, payloads)

    accounts = {name, *(each for row in rows for each in (row.account, row.named_account) if each)}
    details = found_in([*columns, *payloads]) | Details(frozenset(ids), accounts=frozenset(accounts))
    details |= sweep.unfinished(db, name) or Details()
    details |= Details(
        keys=(later.forgotten(db, ids) or Details()).keys | personal_keys([*columns, *payloads], details)
    )
    details = replace(details, keys=details.keys - {settings.current().account_key})
    shared, namesakes = _shared(db, details)
    shared |= _of_payers(payloads, {each.id for each in found.customers} - ids)
    return Person(name, is_account, rows, replace(details, shared=shared), len(payloads), payers, namesakes)


def _with_purchases(db: Connection, rows: list[Owned]) -> list[Owned]:
    ids = [row.id for row in rows if isinstance(row, Customer)]
    bought = (each for of in KINDS for each in of.where(db, of.table.c.customer_id.in_(ids)))
    return list({row.id: row for row in (*rows, *bought)}.values())


def _buys_for_an_account(db: Connection, buyer: Customer) -> bool:
    return any(row.account for row in _with_purchases(db, [buyer]))


def _their_payloads(db: Connection, name: str, ids: set[str]) -> list[Any]:
    """An event that only names the account may be dead, and theirs, or about a purchase since linked to another."""
    about = bodies.events_about(frozenset({name, *ids})) | _unfinished_and_naming(name)
    found = db.execute(select(bodies.event.payload, bodies.event.refs).where(about)).all()
    refs = {ref for event in found for ref in event.refs or ()} - ids
    tables = (Customer.table, *(of.table for of in KINDS))
    others = set(db.scalars(union(*(select(table.c.id).where(table.c.id.in_(refs)) for table in tables))))
    return [payload for payload, its in found if not ids.isdisjoint(its or ()) or others.isdisjoint(its or ())]


def _unfinished_and_naming(account: str) -> ColumnElement[bool]:
    """The index of events knows only the usual key of metadata. A processed event is found by its row."""
    named = bodies.event.payload["data", "object", "metadata", settings.current().account_key].astext == account
    is_unfinished = bodies.event.due_at.is_not(None) | (
        bodies.event.due_at.is_(None) & bodies.event.processed_at.is_(None)
    )
    return and_(bodies.event.provider == "stripe", is_unfinished, named)


def _unstored_ids(db: Connection, payloads: list[Any]) -> set[str]:
    """Return the charges, payments, sessions and customers that only their events name."""
    named = {each.get(key) for each in objects(payloads) for key in ID_KEYS if isinstance(each.get(key), str)}
    ids = {each for each in named if each and each.startswith(("cus_", "cs_", "pi_", "ch_", "py_", "sub_", "in_"))}
    return ids - set(db.scalars(select(customer.id).where(customer.id.in_(ids))))


def _of_payers(payloads: list[Any], payers: set[str]) -> set[str]:
    """Where another account's customer paid for the person, only the delivery address can be the person's."""
    paid = (each for each in objects(payloads) if str(each.get("customer")) in payers)
    billed = [{key: value for key, value in each.items() if not DELIVERY.search(key)} for each in paid]
    return {value.lower() for value in found_in(billed).values}


def _shared(db: Connection, details: Details) -> tuple[frozenset[str], list[str]]:
    """Find the values that other customers have too, and the accounts that have one of the email addresses."""
    values, shipping = {value.lower() for value in details.values}, order.shipping
    held: list[tuple[Any, Any]] = [(customer, customer.email), (customer, customer.name), (order, order.email)]
    held += [(order, shipping["name"].astext), (order, shipping["address", "line1"].astext)]
    held += [(of.table.c, of.table.c.account) for of in (Order, Subscription)]  # Anyone can type these as their name.
    others = (
        select(func.lower(value), func.coalesce(c.account, c.id)).where(
            func.lower(value).in_(values), c.id.not_in(details.ids)
        )
        for c, value in held
    )
    rows = db.execute(union(*others)).all()
    return frozenset(value for value, _ in rows), sorted({holder for value, holder in rows if "@" in value})


def forget(db: Connection, touched: Touched, name: str, note: str | None = None, seen: str | None = None) -> None:
    """Erase billing's rows and the notes, and store the request that `sweep` carries out for everything else.

    The cause must be silent. A subscription's metadata has not changed at Stripe, so the app must not hear that it has.
    """
    locks.holders(db, {row.holder for row in find(db, name).rows})
    person = find(db, name)  # A sync may have finished while we waited for its lock.
    if seen not in (None, person.digest):
        raise Refused(f"The purchases of {name} have changed meanwhile. Look at what would be erased now.")
    details = person.details
    note = details.text(decisions.checked_note(note) or "", theirs=True) or None
    for row in person.rows:
        _erase_row(db, touched, row, details)
    accounts = sorted({name} if person.is_account else {row.account for row in person.rows if row.account})
    _erase_notes(db, accounts, details)
    later.remember(db, details.ids, details.keys)
    later.remember(db, [name], details.keys, name if person.is_account else "", note)
    sweep.request(db, name, details)
    subjects = [Subject("account", each) for each in accounts]
    subjects += [Subject("customer", row.id) for row in person.rows if isinstance(row, Customer)]
    history.record(db, "forget", f"Erased the personal details of {name}", subjects or [Subject("id", name)], note)


def _erase_row(db: Connection, touched: Touched, row: Owned, details: Details) -> None:
    stored = asdict(row)
    if changes := {name: new for name, new in later.erased_columns(stored, details).items() if new != stored[name]}:
        changes |= {"version": row.version + 1} if isinstance(row, Record) else {}
        db.execute(update(row.table).where(row.table.c.id == row.id).values(changes))
        touched.add(row.from_row(stored | changes), row)


def _erase_notes(db: Connection, accounts: list[str], details: Details) -> None:
    """A note about the person may hold details that Stripe never had, so it goes whole."""
    grant, decision, entry = billing_grants.c, billing_decisions.c, webhook_history.c
    names = {*details.ids, *accounts, *db.scalars(select(grant.id).where(grant.account.in_(accounts)))}
    kinds = ("account", "customer", "order", "subscription", "invoice", "dispute", "grant")
    # One action gives its note to each account that it changes, such as the one that a purchase has left.
    version = billing_access_history.c
    their_versions = select(version.at, version.note).where(version.account.in_(accounts)).correlate(None)
    for note, theirs in (
        (grant.note, grant.id.in_(names)),
        (decision.note, decision.id.in_(names) | decision.account.in_(names)),
        (entry.note, entry.subjects.overlap([f"{kind}:{name}" for name in names for kind in kinds])),
        (version.note, tuple_(version.at, version.note).in_(their_versions)),
    ):
        db.execute(update(note.table).where(theirs, note.is_not(None)).values(note=ERASED))
