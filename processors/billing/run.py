"""What billing's functions share within one transaction."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from processors.billing.stripe.client import Api
from receiver.events import EventId


class Moved(NamedTuple):
    """A row whose account may have changed."""

    kind: str
    id: str
    previous_account: str | None


@dataclass(frozen=True)
class Run:
    db: Connection
    api: Api
    received_at: datetime  # Any read that began after this time is new enough for the event.
    announces: bool  # This is false if the event may change our tables, but cause no fact, mail or alert.
    # What a quiet run changes is announced by a later event. What a silent run changes is never announced.
    silent: bool = False
    dry: bool = False  # The transaction will be rolled back, so nothing may be written outside it.
    follow_ups: list[EventId] = field(default_factory=list)  # These are the events that this run has stored.
    holders: set[str] = field(default_factory=set)  # This run has synced rows of these customers or guests' purchases.
    # `runs.finish` announces what is left in these two.
    moved: list[Moved] = field(default_factory=list)
    accounts: set[str] = field(default_factory=set)  # The access of these accounts may have changed.
