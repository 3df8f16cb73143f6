"""Stores events, and gives stored ones new attempts."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, null, select, tuple_, update

from receiver.database.engine import database
from receiver.database.reading import Record
from receiver.events import history
from receiver.events.search import DISCARDED, DISCARDED_KIND, HELD, RUNNING, STATES
from receiver.events.tables import NUMBERS, webhook_events
from receiver.words import counted

BATCH = 1000  # rows in one transaction of a bulk change, so that it holds no lock for long
c = webhook_events.c


class EventId(NamedTuple):
    provider: str
    id: str


class NewEvent(NamedTuple):
    provider: str
    id: str
    type: str
    payload: str | None  # JSON text; None if raw_body is that text
    raw_body: bytes | None = None
    headers: str | None = None  # JSON text
    refs: str | None = None  # JSON text
    origin: str = "delivery"
    quiet: bool = False
    is_done: bool = False  # Nothing has a use for it, so it is stored as processed.

    @property
    def pk(self) -> EventId:
        return EventId(self.provider, self.id)


# ON CONFLICT alone would be right, but it waits for a worker that is updating the row. The look beforehand does not.
# It is made once for all rows: in a new table, a look for each row would read every row inserted before it.
# Rows are numbered in their own order, and inserted in the same order everywhere, so that two batches with the same
# duplicates cannot deadlock.
INSERT = """
    INSERT INTO webhook_events
        (provider, id, event_type, payload, raw_body, headers, refs, origin, quiet, due_at, processed_at, number)
    SELECT provider, id, type, coalesce(payload, convert_from(raw_body, 'UTF8'))::jsonb, raw_body,
           headers::jsonb, refs::jsonb, origin, quiet,
           CASE WHEN NOT is_done THEN now() END, CASE WHEN is_done THEN now() END, number
    FROM (
        SELECT *, nextval('webhook_events_number') AS number
        FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::bytea[], %s::text[], %s::text[], %s::text[],
                    %s::bool[], %s::bool[])
             AS new (provider, id, type, payload, raw_body, headers, refs, origin, quiet, is_done)
        WHERE (provider, id) NOT IN (SELECT provider, id FROM webhook_events WHERE id = ANY (%s::text[]))
    ) numbered
    ORDER BY provider COLLATE "C", id COLLATE "C"
    ON CONFLICT DO NOTHING
    RETURNING provider, id
"""


def insert(db: Connection, events: Sequence[NewEvent], timeout: float | None = None) -> list[EventId]:
    """Store the events that are new, in one statement, and return their keys."""
    columns = tuple([event[column] for event in events] for column in range(len(NewEvent._fields)))
    ids = [event.id for event in events]
    return [EventId(*row) for row in db.exec_driver_sql(time_limit(timeout) + INSERT, (*columns, ids))]


def time_limit(seconds: float | None) -> str:
    """SQL to send in front of a statement, which limits how long the statement may run."""
    return f"SET LOCAL statement_timeout = {int(seconds * 1000)};" if seconds else ""


def add_refs(db: Connection, key: EventId, ids: set[str]) -> None:
    """Let a search for any of these ids find the event."""
    change = """UPDATE webhook_events SET refs = (coalesce(refs, '[]') - %(ids)s::text[]) || to_jsonb(%(ids)s::text[])
                WHERE id = %(id)s AND provider = %(provider)s AND NOT coalesce(refs ?& %(ids)s::text[], false)"""
    db.exec_driver_sql(change, key._asdict() | {"ids": sorted(ids)})


def obstacles(force: bool, named: bool = False) -> dict[str, ColumnElement[bool]]:
    """What keeps an event from being given new attempts. `named` says that a person chose these very events."""
    found: dict[str, ColumnElement[bool]] = {
        "pruned": c.pruned_at.is_not(None),
        "running": RUNNING,
    }
    if not named:
        found["held"] = HELD
    if not (named and force):
        found["discarded"] = DISCARDED
    return found if force else found | {"processed": c.processed_at.is_not(None) & c.handled}


def requeue(
    where: ColumnElement[bool], force: bool = False, note: str | None = None, named: bool = False
) -> Iterator[list[EventId]]:
    """Give five new attempts to the events that match and have no obstacle, and yield each batch as it commits."""
    allowed = [~obstacle for obstacle in obstacles(force, named).values()]
    fresh: dict[str, Any] = {"due_at": func.now(), "processed_at": None, "started_at": None, "attempts": 0}
    # One that is still retrying keeps its place in its line. Any other joins the end, in the order of `keys`.
    fresh |= {"reported": True, "key": case((c.due_at.is_not(None), c.key))}
    fresh["forced_at"] = func.now() if force else c.forced_at
    fresh["earlier_runs"] = history.WITH_THIS_RUN
    # The events are listed before any is changed, or one that a worker finishes meanwhile would match a second time.
    with database().connect() as db:
        keys = db.execute(select(c.id, c.provider).where(where, *allowed).order_by(c.received_at, c.number)).all()
    for start in range(0, len(keys), BATCH):
        chosen = select(c.id, c.provider).where(among(keys[start : start + BATCH]), where, *allowed)
        locked = chosen.order_by(c.received_at, c.number).with_for_update(skip_locked=True).subquery()
        new = select(locked, NUMBERS.next_value().label("number")).subquery().c
        change = update(webhook_events).where(c.id == new.id, c.provider == new.provider)
        change = change.values(number=case((c.due_at.is_not(None), c.number), else_=new.number))
        with database().begin() as db:
            rows = db.execute(change.values(fresh).returning(c.provider, c.id, c.error_kind)).all()
            if batch := [EventId(row.provider, row.id) for row in rows]:
                summary = f"Ran {_described(rows)} again" if force else f"Retried {_described(rows)}"
                history.record(db, "retry", summary, (history.event(*key) for key in batch), note)
        yield batch


def discard(where: ColumnElement[bool], note: str | None = None) -> list[EventId]:
    """Close the held and dead events that match, without running them. Their ids and bodies still deduplicate."""
    closed = {"processed_at": func.now(), "handled": True, "error_kind": DISCARDED_KIND, "reported": True}
    with database().begin() as db:
        change = update(webhook_events).where(where, STATES["dead"]).values(closed)
        rows = db.execute(change.returning(c.provider, c.id, null().label("error_kind"))).all()
        if keys := [EventId(row.provider, row.id) for row in rows]:
            summary = f"Discarded {_described(rows)}"
            history.record(db, "discard", summary, (history.event(*key) for key in keys), note)
    return keys


def _described(rows: Sequence[Record]) -> str:
    """Say for the history what the events were, such as `2 events from github (KeyError at hooks.py:7)`."""
    sources, errors = sorted({row.provider for row in rows}), sorted({row.error_kind for row in rows} - {None})
    named = [*errors[:3], *([f"{len(errors) - 3} more"] if errors[3:] else [])]
    return f"{counted(len(rows), 'event')} from {', '.join(sources)}" + (f" ({'; '.join(named)})" if named else "")


def among(keys: Sequence[Any]) -> ColumnElement[bool]:
    """Matches these events; each key has a `provider` and an `id`."""
    listed = func.unnest([key.id for key in keys], [key.provider for key in keys]).table_valued("id", "provider")
    pairs = listed.render_derived()
    return tuple_(c.id, c.provider).in_(select(pairs.c.id, pairs.c.provider))
