"""Finds out for `flask doctor` whether Postgres takes our writes, and who is in their way."""

from collections.abc import Sequence

from sqlalchemy import Connection, false, text, update

from receiver.database import tables, timestamps
from receiver.database.engine import database
from receiver.database.reading import Record
from receiver.events.tables import webhook_events

# These are the modes that conflict with a write. A session that only waits for one holds up all who come after it.
BLOCKING_LOCKS = text("""
    SELECT relname AS table, pid, granted, application_name, extract(epoch FROM now() - xact_start)::float AS seconds
    FROM pg_locks JOIN pg_class ON pg_class.oid = relation LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'relation' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relname = ANY(:tables) AND pg_table_is_visible(relation)
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    ORDER BY granted DESC, relname
""")


def blocking_locks(db: Connection) -> Sequence[Record]:
    return db.execute(BLOCKING_LOCKS, {"tables": list(tables.metadata.tables)}).all()


def try_to_write() -> None:
    """Raise what a write would raise. The transaction is rolled back."""
    with database().connect() as db:
        db.execute(text("SET LOCAL lock_timeout = '2s'"))
        db.execute(update(webhook_events).where(false()).values(attempts=0))
        timestamps.put(db, "doctor")
