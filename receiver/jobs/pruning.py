"""Drops the contents of old, finished events and messages. Their rows stay, so a repeated id is still a duplicate."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Table, func, null, select, tuple_, update

from receiver.database.engine import database
from receiver.events import BATCH, value_index
from receiver.events.tables import webhook_events
from receiver.ingest import identity
from receiver.outbox.tables import webhook_outbox


class Prunable(NamedTuple):
    name: str
    table: Table
    made_at: Column[Any]
    done_at: Column[Any]
    unpruned: ColumnElement[bool]
    emptied: Callable[[], dict[str, Any]]

    def older_than(self, days: float) -> ColumnElement[bool]:
        cutoff = datetime.now(UTC) - timedelta(days=days)
        return (self.made_at < cutoff) & (self.done_at < cutoff) & self.unpruned


_event, _message = webhook_events.c, webhook_outbox.c
_dropped = dict.fromkeys(("raw_body", "headers", "traceback", "failures"), null())
PRUNABLE = (
    Prunable(
        "event",
        webhook_events,
        _event.received_at,
        _event.processed_at,
        _event.pruned_at.is_(None),
        lambda: {"payload": {}, "pruned_at": func.now(), "digest": identity.digest_of_row(), **_dropped},
    ),
    Prunable(
        "outbox message",
        webhook_outbox,
        _message.created_at,
        _message.sent_at,
        _message.message != {},
        lambda: {"message": {}, "body": null()},
    ),
)


def count(kind: Prunable, days: float) -> int:
    with database().connect() as db:
        return db.execute(select(func.count()).select_from(kind.table).where(kind.older_than(days))).scalar_one()


def prune(kind: Prunable, days: float) -> Iterator[int]:
    """Yield the size of each batch as it commits."""
    old, key = kind.older_than(days), list(kind.table.primary_key)
    reached = datetime.min.replace(tzinfo=UTC)
    while True:
        batch = select(*key).where(old, kind.made_at >= reached).order_by(kind.made_at).limit(BATCH)
        change = update(kind.table).where(tuple_(*key).in_(batch.with_for_update(skip_locked=True)))
        with database().begin() as db:
            times = db.scalars(change.values(kind.emptied()).returning(kind.made_at)).all()
        if not times:
            value_index.drop_pruned()
            return
        reached = max(times)
        yield len(times)
