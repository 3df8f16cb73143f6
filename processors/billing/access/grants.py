"""A grant gives an account a product that it has not bought. The view `billing_access` ends it on time."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, insert, select

from processors.billing import settings
from processors.billing.access import decisions
from processors.billing.access.decisions import Refused
from processors.billing.objects import product
from processors.billing.objects.product import Price, Product
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.tables import billing_grants, billing_products
from receiver import times
from receiver.events import history
from receiver.events.history import Subject

AGE = re.compile(r"\d+ ?([dhms]|min)", re.IGNORECASE)
LONGEST_NAME = 200  # Stripe allows no longer lookup key.


@dataclass(frozen=True)
class Grant:
    id: str
    account: str
    product_id: str
    price_id: str | None
    livemode: bool
    created_at: datetime
    ends_at: datetime | None
    note: str | None
    product_name: str | None


def of(db: Connection, account: str) -> list[Grant]:
    """Return the account's grants, those that have ended too, newest first."""
    c = billing_grants.c
    query = select(billing_grants, billing_products.c.name.label("product_name")).where(c.account == account)
    query = query.outerjoin(billing_products, billing_products.c.id == c.product_id).order_by(c.created_at.desc())
    return [Grant(**row) for row in db.execute(query).mappings()]


def parse_end(text: str) -> datetime:
    """Read a time as `times.parse_when` does, but count an age forward."""
    now = datetime.now(UTC)
    try:
        when = times.parse_when(text, after=now)
    except ValueError:
        raise Refused(f"“{text}” is no time. Give a length such as 12h or 30d, or a date such as 2030-01-31.") from None
    if AGE.fullmatch(text.strip()):
        when = datetime.now(UTC) + (now - when)
    if when <= datetime.now(UTC):
        raise Refused(f"The grant would end at {times.stamp(when)}, which has passed.")
    return when


def grant(run: Run, name: str, what: str, until: str | None = None, note: str | None = None) -> str:
    account, note = decisions.account_named(run.db, name), decisions.checked_note(note)
    ends_at = None if until is None else parse_end(until)
    given, price_id = _find(run, what)
    if given.shippable:
        raise Refused(f"{given.name} ({given.id}) is a physical good, and those give no access.")
    if not given.is_ours:
        raise Refused(f"STRIPE_PRODUCT_FILTER leaves out {given.name} ({given.id}), so it gives no access.")
    row = {"id": (grant_id := f"grant_{secrets.token_hex(8)}"), "account": account, "ends_at": ends_at, "note": note}
    row |= {"product_id": given.id, "price_id": price_id}
    run.db.execute(insert(billing_grants).values(**row, livemode=settings.current().live))
    run.accounts.add(account)
    lasting = f"until {times.stamp(ends_at)}" if ends_at else "with no end"
    summary = f"Granted {given.name or given.id} to {account}, {lasting}"
    history.record(run.db, "grant", summary, [Subject("account", account), Subject("grant", grant_id)], note)
    is_blocked = any(each.action == "block" for each in decisions.about(run.db, [account]))
    return f"{summary}. Its id is {grant_id}." + (" It gives nothing while the account is blocked." * is_blocked)


def _find(run: Run, what: str) -> tuple[Product, str | None]:
    """Return the product, and the price if one was named. A lookup key can move, so Stripe is always asked for one."""
    if not 0 < len(what) <= LONGEST_NAME:
        raise Refused("Say what to grant: a product's id, a price's id or a lookup key.")
    price = Price.among(run, [what]).get(what)
    if known := Product.among(run, [price.product_id if price else what]):
        return known.popitem()[1], price.id if price else None
    began_at = answers.now(run.db)
    if not what.startswith("prod_") and (found := product.read_price(run.api, what)):
        return product.learn(run, [found], began_at).popitem()[1], found["id"]
    if not (found := product.read(run.api, "products", what)):
        raise Refused(f"Stripe has no product, price or lookup key “{what}”.")
    given = product.from_stripe(found, product.read_entitlements(run.api, what) or [], began_at)
    product.store(run, [given])
    return given, None
