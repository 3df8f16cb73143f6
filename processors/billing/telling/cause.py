"""Why billing is doing something. An event, `/api/sync`, a backfill, a reconcile and a command differ only in this."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from processors.billing.ledger.snapshot import Ref

# What a quiet cause changes is announced later. What a silent one changes is never announced.
Voice = Literal["tells", "quiet", "silent"]


@dataclass(frozen=True)
class Cause:
    why: str  # The history of access shows these words, so they hold no personal detail.
    voice: Voice = "tells"
    ref: Ref | None = None
    at: datetime | None = None  # A row that was read after this time is new enough. Without it, Stripe is always read.
    # These two are as in `stripe/event_types.py`.
    brings: tuple[str, ...] = ()
    is_sale: bool = False
    sales_since: datetime | None = None  # A purchase that is new to us and was made since then counts as a sale too.
    dashboard_account: str | None = None  # An alert's link opens this account in Stripe's dashboard.

    @property
    def tells(self) -> bool:
        return self.voice == "tells"
