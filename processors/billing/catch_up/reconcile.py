"""Brings our rows into line with Stripe's lists, quietly, and goes on where an earlier reconcile was stopped.

Each object is stored as its event would store it. A dry run does the same, and then rolls back.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import delete, func, select

from processors.billing import runs
from processors.billing.catch_up.listings import Listing, Plan, Target
from processors.billing.objects.order import UnknownPrice
from processors.billing.objects.record import Row
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.stripe.answers import Answer
from processors.billing.stripe.client import Api
from processors.billing.tables import billing_reconciled, upsert
from receiver.database.engine import database
from receiver.payloads import Json, cleaned

PAGE = 100
RESUMED_WITHIN = timedelta(days=1)
c = billing_reconciled.c


@dataclass(frozen=True)
class CatalogueOnce(Api):
    """Asks only once about each product and price, which many of the listed objects share."""

    seen: dict[str, Json] = field(default_factory=dict)

    def get(self, path: str, **params: Any) -> Json:
        if not path.startswith(("products", "prices")):
            return super().get(path, **params)
        if (key := json.dumps([path, params])) not in self.seen:
            self.seen[key] = super().get(path, **params)
        return self.seen[key]


class Compared(NamedTuple):
    target: Target
    stored: Row | None
    wanted: Row | None
    problem: str | None = None


def is_unfinished() -> bool:
    with database().begin() as db:
        if db.scalar(select(func.max(c.saved_at) > func.now() - RESUMED_WITHIN)):
            return True
    forget_progress()
    return False


def forget_progress() -> None:
    with database().begin() as db:
        db.execute(delete(billing_reconciled))


def reconcile(plan: Plan, dry_run: bool) -> Iterator[tuple[str, list[Compared]]]:
    """For each page that has been read, yield the list's path and the rows that were compared."""
    seen: set[str] = set()
    for listing in plan.listings():
        for page, began_at in _pages(plan, listing, dry_run):
            compared = []
            for listed in page:
                if (target := listing.target(listed)) and target.id not in seen:
                    seen.add(target.id)
                    compared.append(_store(plan.api, target, Answer(listed, began_at), dry_run))
            yield listing.path, compared
    if not dry_run:
        forget_progress()


def _pages(plan: Plan, listing: Listing, dry_run: bool) -> Iterator[tuple[list[Json], datetime]]:
    """Yield the pages that are left. A page counts as done when the next one is asked for."""
    name = json.dumps([listing.path, listing.params, plan.orders, plan.invoices])
    with database().connect() as db:
        saved = None if dry_run else db.execute(select(c.last_id).where(c.listing == name)).first()
    last_id, has_more = (saved.last_id, bool(saved.last_id)) if saved else (None, True)
    while has_more:
        with database().connect() as db:
            began_at = answers.now(db)
        after = {"starting_after": last_id} if last_id else {}
        page = cleaned(plan.api.get(listing.path, limit=PAGE, **listing.params, **after))
        yield page["data"], began_at
        has_more = page["has_more"]
        last_id = page["data"][-1]["id"] if has_more else None
        if not dry_run:
            with database().begin() as db:
                upsert(db, billing_reconciled, {"listing": name, "last_id": last_id, "saved_at": func.now()})


def _store(api: Api, target: Target, answer: Answer, dry_run: bool) -> Compared:
    with database().connect() as db:
        run = Run(db, api, answer.began_at, announces=False, dry=dry_run)
        stored = target.of.get(db, target.id)
        try:
            target.store(run, answer)
        except UnknownPrice as error:
            return Compared(target, stored, None, str(error))
        wanted = target.of.get(db, target.id)
        if not dry_run:
            runs.finish(run)
            db.commit()
    return Compared(target, stored, wanted)
