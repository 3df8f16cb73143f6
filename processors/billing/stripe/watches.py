"""Which types of Stripe event we watch, and since when.

A backfilled event from a time when its type was not watched only brings state into line. Otherwise an upgrade, or a
new processor, would act on a month of old events.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from processors.billing import settings
from processors.billing.ledger.tables import billing_policy, billing_watches
from processors.billing.stripe.event_types import TYPES
from receiver import registry

c = billing_watches.c
EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Watch:
    pattern: str
    since: datetime
    until: datetime | None

    def covers(self, event_type: str, created: datetime) -> bool:
        in_time = self.since <= created and (self.until is None or created <= self.until)
        return in_time and registry.type_matches(self.pattern, event_type)


def owners_patterns() -> list[str]:
    """Return what the loaded processors ask for. Stripe's list of events has no thin types, so those are left out."""
    named = {pattern for each in registry.registrations if each.source == "stripe" for pattern in each.patterns}
    return sorted(pattern for pattern in named - set(TYPES) if not pattern.startswith(("v1.", "v2.")))


def patterns() -> list[str]:
    return [*TYPES, *owners_patterns()]


def begin(db: Connection) -> None:
    """Watch each pattern from now on, if it is not watched yet. The very first ones count from `selling_since`."""
    known = load(db)
    since = func.date_trunc("second", func.now()) if known else EPOCH
    if new := sorted(set(patterns()) - {watch.pattern for watch in known if watch.until is None}):
        rows = insert(billing_watches).values([{"pattern": pattern, "since": since} for pattern in new])
        db.execute(rows.on_conflict_do_update(constraint=billing_watches.primary_key, set_={"until": None}))


def end_others(db: Connection) -> None:
    """Stop watching what no processor asks for any more, so that it starts afresh if it comes back."""
    db.execute(update(billing_watches).where(c.until.is_(None), c.pattern.not_in(patterns())).values(until=func.now()))


def load(db: Connection) -> list[Watch]:
    earliest = selling_since(db)
    return [Watch(*row) for row in db.execute(select(c.pattern, func.greatest(c.since, earliest), c.until))]


def selling_since(db: Connection) -> datetime:
    """Return when a worker first started with a key of this mode. Another system has fulfilled what was sold before."""
    since = billing_policy.c.live_since if settings.current().live else billing_policy.c.test_since
    time: datetime = db.execute(select(func.coalesce(since, func.now()))).scalar_one()
    return time
