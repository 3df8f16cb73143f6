"""Announces `access.changed` when an account's products or features have changed."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, select

from processors.billing import facts
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.tables import billing_access, billing_announced_access, upsert
from receiver.database.engine import database

TYPE = "access.changed"
c = billing_announced_access.c
# A change to products or settings takes this lock alone before it lists the accounts that it concerns. So a purchase
# that was compared with the old products has committed by then, and its account is in the list.
EVERYONES_ACCESS = func.hashtextextended("billing access", 0)


@dataclass(frozen=True)
class Known:
    """What the app is taken to know of an account."""

    products: list[str]
    features: list[str] | None  # This is None for an account from release 0.1.0, which had no features.
    version: int = 0
    due_at: datetime | None = None


def announce(run: Run, account: str, is_sale: bool = False) -> None:
    """Work out the account's access from the view, and announce it if it has changed. `runs.finish` calls this."""
    run.db.execute(select(func.pg_advisory_xact_lock_shared(EVERYONES_ACCESS)))
    answers.lock(run, f"account {account}")
    row = run.db.execute(select(c.products, c.features, c.version, c.due_at).where(c.account == account)).first()
    known = Known(*row) if row else Known([], [])
    held = run.db.execute(select(billing_access).where(billing_access.c.account == account)).all()
    products = sorted({each.product_id for each in held})
    features = sorted({name for each in held for name in each.features})
    # A subscription's end comes with an event. Anything else that has an end lapses without one.
    due_at = min((each.ends_at for each in held if each.ends_at and each.kind != "subscription"), default=None)

    changed = products != sorted(known.products) or known.features not in (None, features)
    # A reconcile may have seen a first sale before its event came, and taken that access for known.
    changed |= is_sale and bool(products) and not known.version
    version = known.version
    if changed and run.announces:
        version = max(answers.version_at(answers.now(run.db)), version + 1)
        data = {"id": account, "account": account, "version": version, "products": products, "features": features}
        facts.store(run, TYPE, f"access_changed_{facts.short_digest(account)}_{version}", data)
    wanted = Known(products, features, version, due_at)
    if changed and known.version and not (run.announces or run.silent):
        # The app may have cached what it was last told, so the worker tells it of this change shortly.
        wanted = Known(known.products, known.features, version, run.received_at)
    if wanted != known:
        upsert(run.db, billing_announced_access, {"account": account, **vars(wanted)})


def due(db: Connection, most: int) -> list[str]:
    """Return the accounts whose access may have changed with no event to announce it."""
    return list(db.scalars(select(c.account).where(c.due_at <= func.now()).order_by(c.due_at).limit(most)))


def concerned_by(db: Connection, product_ids: list[str] | None) -> list[str]:
    """Return the accounts that hold or held one of these products, or with None any product."""
    held, holding = select(c.account), select(billing_access.c.account).where(billing_access.c.account.is_not(None))
    if product_ids is not None:
        held = held.where(c.products.overlap(product_ids))
        holding = holding.where(billing_access.c.product_id.in_(product_ids))
    # Every sale waits for this lock, so it is held in a short transaction of its own.
    with database().begin() as briefly:
        briefly.execute(select(func.pg_advisory_xact_lock(EVERYONES_ACCESS)))
        if product_ids is not None:  # Features that were never worked out must not pass for unchanged now.
            unknown = billing_announced_access.update().where(c.features.is_(None), c.products.overlap(product_ids))
            briefly.execute(unknown.values(features=[]))
    return sorted(db.scalars(held.union(holding)))
