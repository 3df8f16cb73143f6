"""One attempt at one event: claim it, do the work, and record how that went."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from sqlalchemy import Connection

from receiver import errors, logs, plugins, registry, settings
from receiver.database.engine import autocommitting, database
from receiver.events import EventId, attempts, bodies, waits
from receiver.events.attempts import Claim, Failure, LeaseLost
from receiver.events.large_event import LargeEvent
from receiver.events.turns import Turns
from receiver.jobs import watchdog
from receiver.monitoring import alerts
from receiver.outbox import forward, messages

SHORTEST_WAIT, LONGEST_WAIT = 2, 3600  # A postponed event waits as long as it has so far, within these seconds.
WAIT_DAYS = 3
stopping = threading.Event()  # No attempt starts once this is set.
_turns = Turns()


class Outcome(NamedTuple):
    pk: EventId
    processed: bool
    retry_in: float | None = None


class SharedTransaction(Connection):
    """The `db` that processors get. Ending its transaction early would part their writes from `processed_at`.

    This refuses the usual ways plainly. The seal of `attempts.hold` stops the others.
    """

    def commit(self) -> NoReturn:
        raise RuntimeError("A processor must not commit: its writes commit together with the event")

    def rollback(self) -> NoReturn:
        raise RuntimeError("A processor must not roll back: raise an error, or use `with db.begin_nested():`")


def run(key: EventId | None) -> list[Outcome]:
    """Attempt this event, or the one whose turn it is, and then any that it stored. Empty if none could be claimed."""
    if stopping.is_set():
        return []
    lease = settings.current().attempt_timeout
    with SharedTransaction(database()) as db:
        with autocommitting(db):
            claim = attempts.claim(db, key, lease) if key else _turns.claim(db, lease)
        if claim is None:
            return []
        follow_ups: list[EventId] = []
        cause = messages.cause.set(claim.pk)
        try:
            outcome = _attempt(db, claim, follow_ups)
        except LeaseLost:
            logs.warning("lease_lost", **_about(claim))
            outcome = Outcome(claim.pk, processed=False)
        finally:
            messages.cause.reset(cause)
            if bodies.holding_lock:
                stopping.set()  # The worker starts a new process in place of this one.
    return [outcome, *(each for follow_up in follow_ups for each in run(follow_up))]


def work_due() -> int:
    """Attempt events until none is due, and return how many attempts that took."""
    count = 0
    while outcomes := run(None):
        count += len(outcomes)
    return count


def _attempt(db: Connection, claim: Claim, follow_ups: list[EventId]) -> Outcome:
    if claim.spent:  # The last attempt crashed, so nothing has recorded its failure.
        return _fail(claim, Failure(attempts.UNFINISHED, attempts.UNFINISHED_KIND), final=True)
    began = time.monotonic()
    if claim.attempt > 1:  # An attempt that hangs or crashes writes no other line.
        logs.info("retrying", **_about(claim), pid=os.getpid())
    try:
        with watchdog.limit(settings.current().attempt_timeout):
            handled = _work(db, claim, follow_ups)
    except (LeaseLost, KeyboardInterrupt):
        raise
    except errors.Postponed as reason:
        db.close()
        return _postpone(claim, reason)
    except BaseException as error:  # A call of sys.exit() in a processor is a failure like any other.
        db.close()
        failure = Failure(errors.message(error), errors.kind(error), errors.trace(error))
        return _fail(claim, failure, final=isinstance(error, errors.DoNotRetry), error=error)
    logs.info("processed", **_about(claim), handled=handled, ms=round((time.monotonic() - began) * 1000))
    if claim.waiting_for:
        with db.begin():
            waits.note_success(db, claim.waiting_for)
    return Outcome(claim.pk, processed=True)


def _work(db: Connection, claim: Claim, follow_ups: list[EventId]) -> bool:
    """Return whether anything had a use for the event."""
    plan = plugins.plan(claim)
    if plan.prepare:
        plan.prepare(claim, db)
    shown = plan.audience != "nobody" and not claim.quiet
    processors = registry.processors_for(claim.provider, claim.type, plan.audience == "connect") if shown else []
    destinations = forward.destinations_for(claim.provider, claim.type) if shown and plan.audience == "everyone" else []

    # Each step commits before the next. So an outage at Stripe holds back no forward, and a processor's bug no grant.
    if destinations:
        with _holding(db, claim):
            forward.stage(db, claim, destinations)
            if not (plan.work or processors):
                attempts.finish(db, claim, handled=True)
    if plan.work:
        with _holding(db, claim):
            stored = plan.work(claim, db)
            if not processors:
                attempts.finish(db, claim, handled=True)
        follow_ups += stored
    if (destinations or plan.work) and not processors:
        return True

    if not processors:
        with db.begin():
            attempts.finish(db, claim, handled=False)
        return False

    claim.body.reserve_memory()  # This may postpone the event, which must happen before any processor has run.
    with _holding(db, claim, sealed=True):
        for processor in processors:
            registry.call(processor, _event(claim), db)
        attempts.finish(db, claim, handled=True, sealed=True)
    return True


@contextmanager
def _holding(db: Connection, claim: Claim, sealed: bool = False) -> Iterator[None]:
    with db.begin():
        attempts.hold(db, claim, settings.current().attempt_timeout, sealed)
        yield


def _event(claim: Claim) -> registry.Event:
    """Each processor gets a payload of its own, so that it cannot change what the next one is told."""
    body = claim.body
    payload, raw = ({}, b"") if body.large else (body.take_payload(), body.raw or b"")
    event = registry.Event(*claim.pk, claim.type, payload, claim.attempt, claim.headers or {}, raw, claim.received_at)
    return LargeEvent.of(event, body) if body.large else event


def _postpone(claim: Claim, reason: errors.Postponed) -> Outcome:
    message = errors.message(reason)
    if claim.waited > WAIT_DAYS * 86400:
        message = f"It waited {WAIT_DAYS} days for {reason.waiting_for}. {message}"
        return _fail(claim, Failure(message, f"waited too long for {reason.waiting_for}"), final=True)
    # The wait is partly random, so that events which failed together do not come back together.
    wait = reason.seconds or min(max(claim.waited, SHORTEST_WAIT), LONGEST_WAIT) * random.uniform(0.75, 1)
    with database().begin() as db:
        attempts.postpone(db, claim, reason.waiting_for, message, wait)
    logs.info("postponed", **_about(claim), waiting_for=reason.waiting_for, retry_in=f"{wait:.0f}")
    return Outcome(claim.pk, processed=False)


def _fail(claim: Claim, failure: Failure, final: bool, error: BaseException | None = None) -> Outcome:
    dead = final or claim.attempt >= settings.MAX_ATTEMPTS
    wait = None if dead else settings.current().retry_intervals[claim.attempt - 1]
    with database().begin() as db:
        attempts.fail(db, claim, failure, wait)
        if dead:
            alerts.report_dead(db, claim, failure)
    if dead:
        logs.error("dead", **_about(claim), error=error or failure.kind)
    else:
        logs.warning("failed", **_about(claim), error=error or failure.kind, retry_in=f"{wait:g}")
    return Outcome(claim.pk, processed=False, retry_in=wait)


def _about(claim: Claim) -> dict[str, object]:
    return {"source": claim.provider, "id": claim.id, "type": claim.type, "attempt": claim.attempt}
