"""Searches every stored body and note for a forgotten person's details, in steps that each commit.

The details are stored until the search has finished, so the worker can go on where a command or a page stopped.
"""

import math
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, and_, delete, select, text, update

from processors.billing.forget import bodies
from processors.billing.forget.details import Details, erase
from processors.billing.ledger.tables import (
    billing_access_history,
    billing_decisions,
    billing_erasures,
    billing_grants,
    upsert,
)
from receiver.admin.tables import webhook_forms
from receiver.database.engine import database
from receiver.events.tables import webhook_history
from receiver.outbox.tables import webhook_targets

ROWS_PER_STEP = 2000
THEIR_EVENTS, ALL_EVENTS, MESSAGES, THE_REST = range(4)
EARLIEST = datetime.min.replace(tzinfo=UTC)
NOTES = (
    *(webhook_history.c.note, webhook_history.c.summary, billing_grants.c.note, billing_decisions.c.note),
    *(billing_access_history.c.note, webhook_forms.c.answer, webhook_targets.c.last_error),
)
c = billing_erasures.c


def request(db: Connection, name: str, details: Details) -> None:
    stored = {field: sorted(values) for field, values in asdict(details).items()}
    upsert(db, billing_erasures, [{"name": name, "details": stored, "step": THEIR_EVENTS, "reached": None}])


def unfinished(db: Connection, name: str) -> Details | None:
    stored = db.scalar(select(c.details).where(c.name == name))
    return _details(stored) if stored else None


def _details(stored: dict[str, list[str]]) -> Details:
    return Details(**{field: frozenset(values) for field, values in stored.items()})


def finish_all() -> None:
    with database().connect() as db:
        names = db.scalars(select(c.name)).all()
    for name in names:
        finish(name)


def finish(name: str, seconds: float = math.inf) -> bool:
    """Work for about this long at most, and say whether the search has finished."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with database().begin() as db:
            db.execute(text("SET LOCAL jit = off"))
            if not (row := db.execute(select(billing_erasures).where(c.name == name).with_for_update()).first()):
                return True
            reached = _step(db, row.step, row.reached or EARLIEST, _details(row.details))
            change = update(billing_erasures).values(step=row.step + (reached is None), reached=reached)
            db.execute((delete(billing_erasures) if row.step == THE_REST else change).where(c.name == name))
    return False


def _step(db: Connection, step: int, start: datetime, details: Details) -> datetime | None:
    """Return where the same step goes on, or None if it is done. Messages copy events, so they come after those."""
    if step == THEIR_EVENTS:
        bodies.erase_events(db, bodies.events_about(details.ids), details)
    elif step == ALL_EVENTS:
        span, end = _span(db, bodies.event.received_at, start)
        bodies.erase_events(db, span & bodies.events_holding(details), details)
        return end
    elif step == MESSAGES:
        span, end = _span(db, bodies.message.created_at, start)
        bodies.erase_messages(db, span & bodies.messages_holding(details), details)
        return end
    else:
        for column in NOTES:
            _erase_texts(db, column, details)
    return None


def _span(db: Connection, at: Column[Any], start: datetime) -> tuple[ColumnElement[bool], datetime | None]:
    end = db.scalar(select(at).where(at > start).order_by(at).offset(ROWS_PER_STEP).limit(1))
    return (at > start) & (at <= end) if end else at > start, end


def _erase_texts(db: Connection, column: Column[Any], details: Details) -> None:
    key = list(column.table.primary_key)
    for stored, *values in db.execute(select(column, *key).where(column.is_not(None))).all():
        if (erased := erase(stored, details, from_stripe=False)) != stored:
            this = and_(*(part == value for part, value in zip(key, values, strict=True)))
            db.execute(update(column.table).where(this).values({column: erased}))
