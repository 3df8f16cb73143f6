"""Locks an object, reads it from Stripe, and keeps the answer for the other events that were already waiting."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import OperationalError

from processors.billing.forget import later
from processors.billing.run import Run
from processors.billing.stripe.client import StripeUnavailable, time_left
from processors.billing.tables import billing_fetches
from receiver import payloads
from receiver.database.engine import database
from receiver.payloads import Json

LOCK = text("SELECT set_config('lock_timeout', :ms, true); SELECT pg_advisory_xact_lock(hashtextextended(:key, 0))")
LOCK_NOT_AVAILABLE = "55P03"
# Answers are stored under these prefixes. Release 0.1.0 used none, and its workers expect answers of other shapes.
FETCHED, LISTED = "fetched ", "listed "


class Answer(NamedTuple):
    data: Json
    began_at: datetime

    @property
    def version(self) -> int:
        return version_at(self.began_at)


def version_at(time: datetime) -> int:
    """A version comes from the clock, so that it still grows after a database has been restored."""
    return int(time.timestamp() * 1000)


def now(db: Connection) -> datetime:
    """All processes time their reads by Postgres's clock."""
    time: datetime = db.execute(select(func.clock_timestamp())).scalar_one()
    return time


def read(run: Run, reader: Callable[[], Json]) -> Answer:
    began_at = now(run.db)
    return Answer(payloads.cleaned(reader()), began_at)


def fetch(run: Run, key: str, reader: Callable[[], Json]) -> Answer:
    """Lock the object until the commit, and only then read it, so that the events which wait can share the answer.

    Take locks in this order, to avoid deadlocks: a lookup, a payment, an invoice or a subscription, holders, accounts.
    """
    lock(run, key)
    if found := known(run, key):
        return found
    answer = read(run, reader)
    keep(run.db, {FETCHED + _scoped(run, key): answer})
    return answer


def look_up(run: Run, path: str, *expand: str) -> Answer:
    return fetch(run, path, lambda: run.api.get(path, expand=list(expand)))


def known(run: Run, key: str) -> Answer | None:
    """Return the newest answer that is new enough for the run, whether it was fetched alone or came in a list."""
    c, keys = billing_fetches.c, [prefix + _scoped(run, key) for prefix in (FETCHED, LISTED)]
    query = select(c.data, c.began_at).where(c.key.in_(keys), c.began_at > run.received_at)
    row = run.db.execute(query.order_by(c.began_at.desc()).limit(1)).first()
    return Answer(*row) if row else None


def keep(db: Connection, found: Mapping[str, Answer]) -> None:
    """Every answer that is stored passes through here. One about a forgotten person is used once and not stored."""
    if later.in_document(db, [answer.data for answer in found.values()]):
        found = {key: answer for key, answer in found.items() if not later.in_document(db, answer.data)}
    if not found:
        return
    new = insert(billing_fetches).values([{"key": key, **answer._asdict()} for key, answer in found.items()])
    db.execute(new.on_conflict_do_update(index_elements=["key"], set_={n: new.excluded[n] for n in Answer._fields}))


def lock(run: Run, key: str) -> None:
    try:
        run.db.execute(LOCK, {"ms": str(int(time_left() * 1000)), "key": f"billing {_scoped(run, key)}"})
    except OperationalError as error:
        if getattr(error.orig, "pgcode", None) != LOCK_NOT_AVAILABLE:
            raise
        raise StripeUnavailable(f"Another attempt is still waiting for Stripe about {key}.") from None


def delete_old() -> None:
    """Answers hold customers' details and only help with a backlog, so they are kept for an hour."""
    old = "SELECT key FROM billing_fetches WHERE began_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED"
    with database().begin() as db:
        db.execute(text(f"DELETE FROM billing_fetches WHERE key IN ({old})"))


def _scoped(run: Run, key: str) -> str:
    return f"{run.api.account} {key}" if run.api.account else key
