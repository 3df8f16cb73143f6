"""Events that we store to have work done, so that it is locked, fetched and retried like any other event's."""

import uuid

from sqlalchemy import Connection

from receiver import events, payloads
from receiver.events import EventId, NewEvent
from receiver.payloads import Json

# An event with one of these origins is a request of ours, and reaches none of the owner's processors.
ORIGINS = ("link", "reconcile")


def store(db: Connection, kind: str, about: Json, quiet: bool = False) -> EventId:
    """`events.REQUESTS` has the function for each kind, which is given `about`."""
    payload, refs = payloads.dumps({"data": {"object": about}}), payloads.dumps([about["id"]] if "id" in about else [])
    event = NewEvent(
        "stripe", f"sync_{uuid.uuid4().hex}", f"sync.{kind}", payload, refs=refs, origin="link", quiet=quiet
    )
    events.insert(db, [event])
    return event.pk


def review(db: Connection, product_ids: list[str] | None, owners: bool, quiet: bool = False) -> EventId:
    """Ask for a new look at all who hold these products, or with None at everyone.

    `owners` says that STRIPE_PRODUCT_FILTER may now judge their purchases differently.
    """
    return store(db, "review", {"products": product_ids, "owners": owners}, quiet)
