"""Decides what a Stripe event may do, and lets its handler run once."""

import re
from functools import partial

from sqlalchemy import Connection, func
from sqlalchemy.dialects.postgresql import insert

from processors.billing import backlog, needless, runs, settings, sync_requests
from processors.billing.catch_up import watches
from processors.billing.events import HANDLERS, REQUESTS, THIN, Handler
from processors.billing.forget import later
from processors.billing.objects import order
from processors.billing.run import Run
from processors.billing.stripe.client import Api, StripeKeyMissing, StripeRefused
from processors.billing.tables import stripe_events
from receiver import DoNotRetry, events, logs, queue
from receiver.events import EventId
from receiver.events.attempts import Claim
from receiver.payloads import Json, dig
from receiver.plugins import Plan, Stored

OBJECT_ID = re.compile(r"[\w-]{1,255}", re.ASCII)
CATALOGUE = ("product.", "price.")
SALES = ("checkout.session.completed", "customer.subscription.created", "payment_intent.succeeded")


class NamesNoObject(DoNotRetry):
    pass


class LiveEventUnderTestKey(DoNotRetry):
    pass


def plan(claim: Stored) -> Plan:
    config, livemode = settings.current(), claim.payload.get("livemode")
    if claim.origin in sync_requests.ORIGINS:
        return Plan(_serve_request, audience="nobody")
    if config.live and livemode is False:
        return Plan(audience="nobody", screen=later.screen)
    if config.key and not config.live and livemode is True:
        raise LiveEventUnderTestKey(
            "This is a live event, but STRIPE_SECRET_KEY is a test key. Real money is being missed."
        )
    handler = HANDLERS.get(claim.type.removeprefix(THIN))
    work = partial(_handle, handler) if handler else None
    return Plan(work, "connect" if _account(claim.payload) else "everyone", later.screen)


def _handle(handler: Handler, claim: Claim, db: Connection) -> list[EventId]:
    if not _record_once(db, claim):
        return []
    # We take only the id, because the rest of the payload has the endpoint's API version and may be stale.
    object_id = dig(claim.payload, "related_object.id") or dig(claim.payload, "data.object.id")
    event_type, run = claim.type.removeprefix(THIN), _run(claim, db)
    try:
        # The owner may choose any text as the id of a product or a price, and those are escaped where they are read.
        if not (isinstance(object_id, str) and (OBJECT_ID.fullmatch(object_id) or event_type.startswith(CATALOGUE))):
            raise NamesNoObject("The event names no object, in data.object.id or in related_object.id.")
        if claim.forced_at or not needless.is_needless(run, event_type, claim.payload):
            backlog.read_ahead(run, claim.type, object_id)
            handler(run, object_id)
    except (NamesNoObject, StripeKeyMissing, StripeRefused) as error:
        if not _may_pass_over(claim, error, object_id):
            raise
        logs.warning("billing_passed_over", id=claim.id, type=claim.type, error=error)
    if run.holders and not dig(claim.payload, "data.object.customer"):
        # A thin event, a refund or a dispute names no customer, and their account's page would not find it.
        events.add_refs(db, claim.pk, run.holders)
    runs.finish(run, is_sale=event_type in SALES and bool(run.follow_ups))
    return run.follow_ups


def _may_pass_over(claim: Claim, error: Exception, object_id: object) -> bool:
    """Release 0.1.0 gave most types only to the owner's processors, whose made-up events must still get there."""
    if claim.type.removeprefix(THIN) in watches.ESSENTIAL or order.prices_named(dig(claim.payload, "data.object")):
        return False
    return not isinstance(error, StripeRefused) or (error.status == 404 and str(object_id) in str(error))


def _serve_request(claim: Claim, db: Connection) -> list[EventId]:
    REQUESTS[claim.type](run := _run(claim, db), claim.payload["data"]["object"])
    runs.finish(run)
    # A review of thousands of accounts is left to the queue, where it takes turns with other work.
    return run.follow_ups if len(run.follow_ups) <= queue.FEW or claim.type != "sync.review" else []


def _run(claim: Claim, db: Connection) -> Run:
    api = Api(_account(claim.payload))
    return Run(db, api, received_at=claim.forced_at or claim.received_at, announces=not (claim.quiet or api.account))


def _record_once(db: Connection, claim: Claim) -> bool:
    """Return false if billing has committed this event already, and only the owner's processors are being retried."""
    entry = insert(stripe_events).values(id=claim.id, type=claim.type)
    if claim.forced_at:
        not_since = stripe_events.c.processed_at < claim.forced_at
        entry = entry.on_conflict_do_update(index_elements=["id"], set_={"processed_at": func.now()}, where=not_since)
    else:
        entry = entry.on_conflict_do_nothing()
    return db.scalar(entry.returning(stripe_events.c.id)) is not None


def _account(payload: Json) -> str | None:
    """Return the connected account that the event is about, if there is one."""
    account = payload.get("account") or (payload.get("context") if "related_object" in payload else None)
    return account if isinstance(account, str) and account else None
