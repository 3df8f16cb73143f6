"""Looks again at many accounts when a product or a setting has changed, or when time alone has changed them."""

from sqlalchemy import ColumnElement, func, or_, select, true, union

from processors.billing import runs, sync_requests
from processors.billing.access import changes, owner
from processors.billing.run import Run
from processors.billing.tables import billing_invoices, billing_orders, billing_subscriptions
from receiver import queue
from receiver.database.engine import database
from receiver.payloads import Json

BATCH = 50  # One transaction locks at most this many holders or accounts.


def split(run: Run, request: Json) -> None:
    """Turn `sync_requests.review` into events of a size that one attempt can finish."""
    product_ids, quiet = request["products"], not run.announces
    # When a product comes to be ours, or stops being ours, its purchases gain or lose their accounts.
    holders = _holders(run, product_ids) if request["owners"] else []
    for name, ids in (("holders", holders), ("accounts", changes.concerned_by(run.db, product_ids))):
        for batch in (ids[start : start + BATCH] for start in range(0, len(ids), BATCH)):
            run.follow_ups.append(sync_requests.store(run.db, "batch", {name: batch}, quiet=quiet))


def review_batch(run: Run, request: Json) -> None:
    for holder in request.get("holders", []):
        owner.lock(run, holder)
        owner.assign(run, holder)
    run.accounts.update(request.get("accounts", []))


def announce_due() -> None:
    while True:
        with database().begin() as db:
            if not (accounts := changes.due(db, BATCH)):
                return
            with runs.begin(db) as run:
                run.accounts.update(accounts)
        queue.enqueue_if_few(run.follow_ups)


def _holders(run: Run, product_ids: list[str] | None) -> list[str]:
    def selling(items: ColumnElement[Json]) -> ColumnElement[bool]:
        return true() if product_ids is None else or_(*(items.contains([{"product_id": id}]) for id in product_ids))

    sold = ((billing_orders.c, "items"), (billing_subscriptions.c, "items"), (billing_invoices.c, "lines"))
    found = (
        select(func.coalesce(c.customer_id, c.id)).where(selling(c[items]), c.stripe_account.is_(None))
        for c, items in sold
    )
    return sorted(run.db.scalars(union(*found)))
