"""Billing's locks. Each lasts until the commit, and a transaction takes them in the order of this file.

Only the first is ever held while Stripe is read.
"""

from collections.abc import Iterable
from datetime import datetime

from psycopg2 import errorcodes
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import OperationalError

from receiver.database import problems
from receiver.database.engine import on_driver
from receiver.errors import Postponed
from receiver.jobs import watchdog

LONGEST_WAIT = 20
# Postgres overrates the cost of the access views, and would spend far longer on compiling them than on running them.
SETTINGS = "SET LOCAL lock_timeout = %(ms)s; SET LOCAL jit = off;"
EACH = "SELECT pg_advisory_xact_lock(hashtextextended(key, 0)) FROM unnest(%(keys)s::text[]) key;"
CATALOGUE = "hashtextextended('billing catalogue', 0)"
USING_CATALOGUE = f"SELECT pg_advisory_xact_lock_shared({CATALOGUE});"


def reading(db: Connection, object_id: str) -> datetime:
    """Wait for whoever is reading this from Stripe, whose answer may serve us too. Return the time afterwards."""
    return _take(db, EACH, [f"reading {object_id}"], f"the reading of {object_id}")


def holders(db: Connection, names: Iterable[str]) -> datetime:
    """Lock all the rows of these customers, guests' purchases or grants."""
    return _take(db, USING_CATALOGUE + EACH, (f"holder {name}" for name in names), "a customer's rows")


def accounts(db: Connection, names: Iterable[str]) -> datetime:
    return _take(db, USING_CATALOGUE + EACH, (f"account {name}" for name in names), "an account's access")


def outwait_old_catalogue(db: Connection) -> None:
    """Wait until each transaction has ended that may have judged a purchase by the products as they used to be.

    Every sale queues behind this lock, so we wait only briefly, and the savepoint gives it back at once.
    """
    with db.begin_nested() as briefly:
        _take(db, f"SELECT pg_advisory_xact_lock({CATALOGUE});", (), "the products", longest_wait=0.5)
        briefly.rollback()


def now(db: Connection) -> datetime:
    """All processes time their reads by Postgres's clock."""
    time: datetime = db.execute(select(func.clock_timestamp())).scalar_one()
    return time


def _take(db: Connection, sql: str, names: Iterable[str], what: str, longest_wait: float = LONGEST_WAIT) -> datetime:
    values = {"ms": int(watchdog.may_wait(longest_wait) * 1000), "keys": sorted({f"billing {each}" for each in names})}
    try:
        time: datetime = on_driver(db, f"{SETTINGS} {sql} SELECT clock_timestamp()", values).fetchall()[0][0]
    except OperationalError as error:
        if problems.sqlstate(error) != errorcodes.LOCK_NOT_AVAILABLE:
            raise
        raise Postponed("a lock", f"Another transaction still holds the lock on {what}.") from None
    return time
