"""Decides whose purchase something is, from stored rows alone.

One purchase can give another its account. So all the rows of a holder are decided together, and are changed only
under that holder's lock.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from processors.billing import settings
from processors.billing.ledger.records import RECORDS, Customer, Owned, version_at
from processors.billing.ledger.snapshot import Touched
from receiver.payloads import dumps

FIELDS = ("account", "account_source", "ours", "settled_account")  # No read of Stripe changes these.
SHARED = "created_at, account, account_source, ours, named_account, named_by, settled_account, stripe_account"
# A link may name a row by its alias.
CLAIMS = text(f"""
    SELECT holder, kind, held.id, parent, held.account, account_source, ours, named_account, named_by, settled_account,
           coalesce((SELECT account FROM billing_links WHERE id = held.id),
                    (SELECT account FROM billing_links WHERE id = held.alias)) AS link,
           :filter = '{{}}' OR stripe_account IS NOT NULL OR EXISTS (
               SELECT FROM jsonb_to_recordset(items) AS item (product_id text)
               LEFT JOIN billing_products product ON product.id = item.product_id
               WHERE coalesce(product.metadata @> CAST(:filter AS jsonb), item.product_id IS NOT NULL)
           ) AS sells_ours
    FROM unnest(CAST(:holders AS text[])) holder, LATERAL (
        SELECT 'order' AS kind, id, NULL AS parent, payment_intent_id AS alias, items, {SHARED}
        FROM billing_orders WHERE holder IN (customer_id, id)
        UNION ALL
        SELECT 'subscription', id, NULL, session_id, items, {SHARED}
        FROM billing_subscriptions WHERE holder IN (customer_id, id)
        UNION ALL
        SELECT 'invoice', id, coalesce(subscription_id, order_id), NULL, lines, {SHARED}
        FROM billing_invoices WHERE holder IN (customer_id, id, subscription_id)
        UNION ALL
        SELECT 'dispute', id, coalesce(order_id, invoice_id, subscription_id), NULL, '[]', {SHARED}
        FROM billing_disputes WHERE holder IN (customer_id, id, subscription_id, order_id)
        UNION ALL
        SELECT 'customer', id, NULL, NULL, '[]', created_at, account, account_source, true, named_account, NULL, NULL,
               stripe_account
        FROM billing_customers WHERE id = holder
    ) held
    ORDER BY created_at, held.id COLLATE "C"
""")
MOVE = """
    UPDATE {table} row SET account = new.account, account_source = new.account_source {more}
    FROM jsonb_to_recordset(CAST(:moves AS jsonb)) AS new (id text, account text, account_source text, ours boolean)
    WHERE row.id = new.id RETURNING row.*
"""
OF_RECORDS = ", ours = new.ours, version = greatest(row.version + 1, :version)"


class Owner(NamedTuple):
    account: str | None = None
    account_source: str | None = None
    ours: bool = True


class Claim(NamedTuple):
    """What is stored about whose a row is."""

    kind: str
    id: str
    parent: str | None = None  # An invoice or a dispute follows this purchase.
    account: str | None = None
    account_source: str | None = None
    ours: bool = True
    named_account: str | None = None
    named_by: str | None = None
    settled_account: str | None = None
    link: str | None = None
    sells_ours: bool = True


def owners(claims: Sequence[Claim], is_filtered: bool) -> dict[str, Owner]:
    """Decide the rows of one holder, which must be in the order in which Stripe made them."""
    parents_first = [each for kind in RECORDS for each in claims if each.kind == kind]
    found: dict[str, Owner] = {}
    for claim in parents_first:
        found[claim.id] = _own(claim, found.get(claim.parent or ""))
    if not (customer := next((each for each in claims if each.kind == "customer"), None)):
        return found

    records = [each for each in claims if each is not customer and found[each.id].ours]
    purchases = [found[each.id] for each in records if each.kind != "dispute"]
    theirs = found[customer.id] = _of_customer(customer, purchases, is_filtered)
    by_neighbours = _by_neighbours(records)
    for claim in (each for each in parents_first if found[each.id] == Owner()):
        account: str | None
        if claim.parent in found and found[claim.parent].ours:
            account = found[claim.parent].account
        elif theirs.account_source in ("link", "customer"):
            account = theirs.account
        elif claim.settled_account is not None:
            account = claim.settled_account or None
        else:
            account = by_neighbours[claim.id] or theirs.account
        found[claim.id] = Owner(account, "customer" if account else None)
    return found


def _own(claim: Claim, parent: Owner | None) -> Owner:
    """Return the account that the row has without its customer's. Another site's sale has none."""
    if not (claim.sells_ours or (parent and parent.ours)):
        return Owner(ours=False)
    if claim.link:
        return Owner(claim.link, "link")
    if parent and parent.account:
        return parent
    return Owner(claim.named_account, claim.named_by) if claim.named_account else Owner()


def _of_customer(customer: Claim, purchases: list[Owner], is_filtered: bool) -> Owner:
    if customer.link:
        return Owner(customer.link, "link")
    # Where the Stripe account is shared, another site's customer may name one of that site's accounts.
    if customer.named_account and (purchases or not is_filtered):
        return Owner(customer.named_account, "customer")
    named = {each.account for each in purchases if each.account}
    return Owner(named.pop(), "purchases") if len(named) == 1 else Owner()


def _by_neighbours(records: Sequence[Claim]) -> dict[str, str | None]:
    """Give each row the account on which the earlier purchases agree, or if they name none, the first that is named."""
    naming = {each.id: each.named_account for each in records if each.named_account and each.kind != "dispute"}
    first, earlier = next(iter(naming.values()), None), set[str]()
    found = {}
    for claim in records:
        found[claim.id] = first if len(earlier) <= 1 else None
        if claim.id in naming:
            earlier.add(naming[claim.id])
    return found


def claims_of(db: Connection, holders: Collection[str]) -> dict[str, list[Claim]]:
    claims = defaultdict(list)
    values = {"holders": list(holders), "filter": dumps(settings.current().product_filter)}
    for holder, *claim in db.execute(CLAIMS, values) if holders else ():
        claims[holder].append(Claim(*claim))
    return claims


def person_behind(claims: Sequence[Claim]) -> str | None:
    """Return the account of whoever the customer is, as against those for whom they have bought gifts."""
    customer = [each for each in claims if each.kind == "customer"]
    named = (each.link or each.named_account for each in (*customer, *claims) if each.ours)
    return next(filter(None, named), None)


def assign(db: Connection, holders: Collection[str], touched: Touched, now: datetime) -> None:
    """Give these holders and each of their rows the right account. The caller must hold their locks."""
    moves: dict[str, dict[Claim, Owner]] = defaultdict(dict)
    for claims in claims_of(db, holders).values():
        found = owners(claims, bool(settings.current().product_filter))
        for each in claims:
            if found[each.id] != (each.account, each.account_source, each.ours):
                moves[each.kind][each] = found[each.id]
    for kind, moved in moves.items():
        _move(db, RECORDS.get(kind, Customer), moved, touched, now)


def _move(db: Connection, of: type[Owned], moves: dict[Claim, Owner], touched: Touched, now: datetime) -> None:
    statement = text(MOVE.format(table=of.table.name, more="" if of is Customer else OF_RECORDS))
    listed = dumps([{"id": claim.id, **owner._asdict()} for claim, owner in moves.items()])
    accounts_before = {claim.id: claim.account for claim in moves}
    for columns in db.execute(statement, {"moves": listed, "version": version_at(now)}).mappings():
        row = of.from_row(dict(columns))
        touched.add(row, replace(row, account=accounts_before[row.id]))
