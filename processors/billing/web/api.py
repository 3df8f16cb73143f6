"""The routes for an app that does not share the database, and for its success page."""

import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from flask import Blueprint, Response
from redis import RedisError
from sqlalchemy import Select, Text, bindparam, exists, select, true

from processors.billing import facts, on_demand, sync_requests
from processors.billing.objects import customer, invoice, order, subscription
from processors.billing.objects.record import Row
from processors.billing.tables import (
    billing_access,
    billing_decisions,
    billing_dispute_accounts,
    billing_fetches,
    billing_policy,
)
from receiver import queue
from receiver.admin import guards
from receiver.database import quick_reads
from receiver.database.engine import database
from receiver.payloads import Json, storable

blueprint = Blueprint("billing_api", __name__)
blueprint.before_request(guards.require_token)
GRANT_FIELDS: tuple[str, ...] = ("id", "product_id", "price_id", "quantity", "kind", "granted_by")
GRANT_FIELDS += ("lookup_key", "product_name", "features", "ends_at")
SHOWN: dict[str, tuple[type[Row], Sequence[str]]] = {
    "customers": (customer.Customer, (*customer.FIELDS, "stripe_account")),
    "subscriptions": (subscription.Subscription, (*subscription.FIELDS, "stripe_account", "version")),
    "orders": (order.Order, (*order.FIELDS, "stripe_account", "version")),
    "invoices": (invoice.Invoice, (*invoice.FIELDS, "stripe_account", "version")),
}
SYNC_SECONDS = 10
# Each waiting request holds one of the threads that also receive webhooks. Any further one gets its 202 at once.
may_wait = threading.BoundedSemaphore(50)


def _access_query() -> Select[Any]:
    """It gives one row for each grant, or one without a grant, and each has the account's flags."""
    # `billing_accounts` has both flags, but Postgres takes longer to plan that view than to run this whole query.
    dispute, decision, account = billing_dispute_accounts.c, billing_decisions.c, bindparam("account", type_=Text)
    flagged = select(
        exists().where(dispute.account == account, dispute.flags_account).label("flagged"),
        exists().where(decision.id == account, decision.action == "block").label("blocked"),
    ).subquery()
    grants = select(*billing_access.c[GRANT_FIELDS]).where(billing_access.c.account == account).subquery()
    return select(flagged, grants).select_from(flagged.outerjoin(grants, true())).order_by(grants.c.id)


ACCESS = _access_query()


@blueprint.get("/api/access/<path:account>", merge_slashes=False)
def access(account: str) -> Response:
    return _json(_access_of(account))


@blueprint.get("/api/billing/<path:account>", merge_slashes=False)
def billing(account: str) -> Response:
    body: Json = {"account": account}
    for name, (of, fields) in SHOWN.items():
        c = of.table.c
        counts = c.stripe_account.is_(None) & (c.livemode | ~select(billing_policy.c.live).scalar_subquery())
        query = (
            select(of.table).where(c.account == storable(account), counts).order_by(c.created_at.desc(), c.id.desc())
        )
        body[name] = [facts.pick(of.from_row(row._asdict()), fields) for row in quick_reads.rows(query)]
    return _json(body)


@blueprint.post("/api/sync/<object_id>")
def sync(object_id: str) -> Response:
    """Store an event for the worker and wait for it, because the web process never runs a sync or a processor."""
    if not on_demand.STRIPE_ID.fullmatch(object_id):
        return _json({"error": "Give the id of a Checkout Session, PaymentIntent, subscription or invoice"}, 404)
    deadline, reply_to = monotonic() + SYNC_SECONDS, f"reply {uuid.uuid4().hex}"
    guards.require_postgres()
    with database().begin() as db:
        key = sync_requests.store(db, "now", {"id": object_id, "reply_to": reply_to})
    with suppress(RedisError):  # Without Redis, the worker's next sweep finds the event.
        queue.enqueue([key], at_front=True)
    if not (reply := _wait_for(reply_to, deadline)):
        return _json({"pending": True, "event": key.id}, 202)
    if not reply["found"]:
        return _json({"error": f"Stripe has no {object_id}"}, 404)
    return _json(_access_of(reply["account"]))


def _wait_for(key: str, deadline: float) -> Json | None:
    if not may_wait.acquire(blocking=False):
        return None
    try:
        while monotonic() < deadline:
            sleep(0.1)
            for row in quick_reads.rows(select(billing_fetches.c.data).where(billing_fetches.c.key == key)):
                return dict(row.data)
        return None
    finally:
        may_wait.release()


def _access_of(account: str | None) -> Json:
    rows = quick_reads.rows(ACCESS, {"account": account and storable(account)})
    grants = [{name: getattr(row, name) for name in GRANT_FIELDS} for row in rows if row.id]
    return {
        "account": account,
        "products": sorted({grant["product_id"] for grant in grants}),
        "features": sorted({name for grant in grants for name in grant["features"]}),
        "flagged": bool(rows[0].flagged),
        "blocked": bool(rows[0].blocked),
        "grants": grants,
    }


def _json(body: Json, status: int = 200) -> Response:
    return Response(facts.to_json(body), status, {"Cache-Control": "no-store"}, mimetype="application/json")
