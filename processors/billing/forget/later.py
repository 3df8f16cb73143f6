"""Keeps a forgotten person's details out of what Stripe says afterwards. Only their objects' ids are kept for that."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Text, any_, bindparam, cast, delete, func, select, update
from sqlalchemy.dialects.postgresql import ARRAY, insert

from processors.billing import settings
from processors.billing.forget import bodies
from processors.billing.forget.details import ERASED, ID_KEYS, Details, erase_metadata, found_in, objects
from processors.billing.tables import billing_customers, billing_decisions, billing_fetches, billing_links
from receiver.database.engine import autocommitting
from receiver.events.attempts import Claim
from receiver.payloads import Json, dig

PERSONAL_COLUMNS = ("email", "name", "shipping", "hosted_invoice_url", "invoice_pdf")
ID_COLUMNS = ("id", "subscription_id", "order_id", "invoice_id", "payment_intent_id", "charge_id", "session_id")
c = billing_decisions.c
AMONG = select(*c["id", "account", "decided_at", "keys"]).where(
    c.action == "forget", c.id == any_(bindparam("ids", type_=ARRAY(Text)))
)


def forgotten(db: Connection, ids: Iterable[Any], named: dict[str, datetime] | None = None) -> Details | None:
    """Return what is known for erasing these objects, or None if they are no forgotten person's.

    `named` has the accounts that the objects name, with when each object was made. What an account bought before it
    was forgotten is the person's, even if we meet it only now. What it buys afterwards as a new customer is not.
    """
    named, wanted = named or {}, {each for each in ids if isinstance(each, str)}
    rows = db.execute(AMONG, {"ids": [*wanted, *named]}).all() if wanted or named else []
    rows = [
        row
        for row in rows
        if (
            row.id in named and named[row.id] < row.decided_at.replace(microsecond=0)
            if row.account
            else row.id in wanted
        )
    ]
    if accounts := [row.account for row in rows if row.account]:
        link = billing_links.c
        # A purchase that a person has linked to another account still names the old one at Stripe.
        if db.scalar(select(link.id).where(link.id.in_(wanted), link.account.not_in(accounts))):
            rows = [row for row in rows if not row.account]
    keys = frozenset(key for row in rows for key in row.keys)
    return Details(frozenset(row.id for row in rows), keys=keys, accounts=frozenset(named)) if rows else None


def in_document(db: Connection, document: Any) -> Details | None:
    ids, named = [], {}
    for each in objects(document):
        ids += [each.get(key) for key in ID_KEYS]
        for account in _accounts_in(each):
            made = each.get("created")
            named[account] = (
                datetime.fromtimestamp(made, UTC) if isinstance(made, int) and 0 < made < 2**32 else datetime.now(UTC)
            )
    return forgotten(db, ids, named)


def _accounts_in(found: Json) -> list[str]:
    metadata = found.get("metadata")
    named = (
        found.get("client_reference_id"),
        isinstance(metadata, dict) and metadata.get(settings.current().account_key),
    )
    return [each for each in named if each and isinstance(each, str)]


def screen(claim: Claim, db: Connection) -> None:
    """Erase the details in a Stripe event before any processor or destination is given it."""
    with autocommitting(db):
        # The event about a detached card names its customer only among the previous attributes.
        details = in_document(db, claim.payload.get("data"))
    if details:
        its_ids = frozenset([str(dig(claim.payload, "data.object.id"))])
        this = (bodies.event.id == claim.id) & (bodies.event.provider == claim.provider)
        with db.begin():
            bodies.erase_events(db, this, details | Details(its_ids))
            claim.body.reload()


def of_row(db: Connection, row: Json) -> Details | None:
    """Call this before a row is stored, and under its holder's lock, which `forget` takes too."""
    ids = {row[name] for name in ID_COLUMNS if row.get(name)}
    account, customer_id = row["named_account"], row.get("customer_id")
    named = {account: row["created_at"]} if account and row["created_at"] else {}
    if not (details := forgotten(db, [*ids, customer_id], named)):
        return None
    if customer_id and customer_id not in details.ids and account in details.ids:
        ids |= _erase_customer(db, customer_id, account)
    if new := frozenset(ids - details.ids):
        # Until now nothing showed that the events about this object, such as a dispute, are the person's.
        remember(db, new, details.keys)
        details |= Details(new)
        bodies.erase_events(db, bodies.events_about(new), details, wait=False)
    drop_answers(db, details.ids)
    return details


def _erase_customer(db: Connection, customer_id: str, account: str) -> set[str]:
    customer = billing_customers.c
    theirs = (customer.id == customer_id) & (
        func.coalesce(customer.account, customer.named_account, account) == account
    )
    return set(db.scalars(update(billing_customers).where(theirs).values(email=None, name=None).returning(customer.id)))


def erased_columns(row: Json, details: Details, stored: Json | None = None, answer: Json | None = None) -> Json:
    """What `stored` has erased stays erased, although the value that was found in it is no longer known."""
    details |= found_in([row, answer]) | Details(accounts=frozenset(_accounts_in(row)))
    erased: Json = {name: None for name in PERSONAL_COLUMNS if name in row}
    if "metadata" in row:
        erased["metadata"] = erase_metadata(row["metadata"], details)
    for name in {"items", "lines"} & row.keys():
        before = {place: each["description"] or "" for place, each in enumerate(stored[name] if stored else ())}
        erased[name] = [
            each | {"description": before[place] if ERASED in before.get(place, "") else _described(each, details)}
            for place, each in enumerate(row[name])
        ]
    return erased


def _described(item: Json, details: Details) -> str | None:
    """An item is mostly described by its product's name, which a mere first name must not spoil."""
    description: str | None = item["description"]
    return description and replace(details, words=frozenset()).text(description, theirs=True)


def remember(
    db: Connection, ids: Iterable[str], keys: Iterable[str], account: str = "", note: str | None = None
) -> None:
    """Record that these are forgotten. An account is its own `account`, which tells it from a Stripe id."""
    rows = [
        {"action": "forget", "id": id, "account": account, "keys": sorted(keys), "note": note} for id in sorted(ids)
    ]
    if rows:
        new = insert(billing_decisions).values(rows)
        again = {"keys": new.excluded["keys"], "decided_at": func.now(), "note": new.excluded.note}
        db.execute(new.on_conflict_do_update(constraint=billing_decisions.primary_key, set_=again))


def drop_answers(db: Connection, ids: Iterable[str]) -> None:
    """A kept answer only spares a read. One that is locked is being replaced by a run that checks for itself."""
    fetches = billing_fetches.c
    holding = select(fetches.key).where(
        cast(fetches.data, Text).like(any_(cast([f'%"{id}"%' for id in ids], ARRAY(Text))))
    )
    db.execute(delete(billing_fetches).where(fetches.key.in_(holding.with_for_update(skip_locked=True))))
