"""When many renewals are waiting, one page of Stripe's list of invoices answers for them and their subscriptions."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection, select

from processors.billing.objects import invoice
from processors.billing.objects.subscription import Subscription
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.stripe.answers import LISTED, Answer
from processors.billing.stripe.client import StripeRefused, StripeUnavailable
from receiver.database import timestamps
from receiver.database.engine import database
from receiver.events import c

SERVED = {"invoice.paid": "invoice", "customer.subscription.updated": "subscription"}
PAGE = 50  # Stripe is slow to expand a longer page, and the other renewals wait for this one.
MOST, FEWEST = 45, 15  # One page is read for this many events. It has room for some that were delivered out of order.
LISTED_UNTIL = "invoices listed until"


def read_ahead(run: Run, event_type: str, object_id: str) -> None:
    if event_type not in SERVED or run.api.account or _is_answered(run, SERVED[event_type], object_id):
        return
    if len(_waiting(run.db)) < FEWEST:
        return
    # The page commits at once, on a connection of its own, so that the other workers can use it.
    with database().begin() as db:
        answers.lock(reader := replace(run, db=db), "read ahead")
        if not _is_answered(reader, SERVED[event_type], object_id) and len(waiting := _waiting(db)) >= FEWEST:
            # Each event gets one such chance. If the page fails or lacks its invoice, it is read alone.
            timestamps.put(db, LISTED_UNTIL, waiting[-1][0])
            with suppress(StripeRefused, StripeUnavailable):
                _read_page(reader, newer_than=min(waiting, key=lambda each: each[2])[1])


def _is_answered(run: Run, kind: str, object_id: str) -> bool:
    stored = Subscription.get(run.db, object_id) if kind == "subscription" else None
    return bool((stored and stored.read_since(run.received_at)) or answers.known(run, f"{kind} {object_id}"))


def _waiting(db: Connection) -> list[tuple[datetime, str, str]]:
    """Return when each of the next paid invoices arrived, its id, and when it was made."""
    snapshot, listed = c.payload["data", "object"], timestamps.get(db, LISTED_UNTIL)
    query = select(c.received_at, snapshot["id"].astext, snapshot["created"].astext).where(
        c.provider == "stripe", c.event_type == "invoice.paid", c.due_at.is_not(None), c.attempts <= 1
    )
    query = query.where(c.received_at > listed.at) if listed else query
    return [
        (at, id, created) for at, id, created in db.execute(query.order_by(c.received_at).limit(MOST)) if id and created
    ]


def _read_page(run: Run, newer_than: str) -> None:
    params = {"status": "paid", "ending_before": newer_than, "expand": [f"data.{path}" for path in invoice.EXPAND]}
    page = answers.read(run, lambda: replace(run.api, tries=1, timeout=10).get("invoices", limit=PAGE, **params))
    found = {}
    for each in page.data["data"]:
        found[f"{LISTED}invoice {each['id']}"] = answer = Answer(each, page.began_at)
        if billed := invoice.subscription_in(answer):
            found[f"{LISTED}subscription {billed.data['id']}"] = billed
    if found:
        answers.keep(run.db, found)
