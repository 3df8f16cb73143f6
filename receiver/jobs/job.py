"""The RQ job. It starts on its own ids, and the sweep that follows every job takes whatever else is due, in turns."""

import time
from contextlib import suppress

from redis import RedisError
from rq import Retry

from receiver import logs, queue, settings
from receiver.database.engine import DATABASE_ERRORS
from receiver.events import EventId
from receiver.jobs import attempt
from receiver.jobs.attempt import Outcome, stopping

MOST_SECONDS = 0.25  # A job starts no further attempt after this many seconds, so that others get their turn.


def process(pairs: list[list[str]]) -> Retry | None:
    keys = [EventId(*pair) for pair in pairs]
    try:
        outcomes = _attempt_each(keys)
    except BaseException as error:  # RQ would log the error's text, which may quote the event.
        logs.error("postgres_unavailable" if isinstance(error, DATABASE_ERRORS) else "job_failed", error=error)
        return None
    # Retry brings back the whole job, so it serves a job of one event. The row still decides when to stop.
    if len(keys) == 1 and outcomes and (wait := outcomes[0].retry_in) is not None:
        schedule_retries(outcomes[1:])
        return Retry(max=settings.MAX_ATTEMPTS, interval=[queue.whole_seconds(wait)])
    schedule_retries(outcomes)
    return None


def schedule_retries(outcomes: list[Outcome]) -> None:
    with suppress(RedisError):  # The sweep finds them too.
        for outcome in outcomes:
            if outcome.retry_in is not None:
                queue.enqueue_in(outcome.retry_in, outcome.pk)


def _attempt_each(keys: list[EventId]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    deadline = time.monotonic() + MOST_SECONDS
    for done, key in enumerate(keys):
        if stopping.is_set() or time.monotonic() > deadline:
            _share(keys[done:])
            break
        if not (more := attempt.run(key)):
            break  # A sweep has been here first, and has most likely taken the other ids too.
        outcomes += more
    return outcomes


def _share(keys: list[EventId]) -> None:
    """Put the ids back in two jobs, so that idle processes wake up and help."""
    middle = len(keys) // 2
    with suppress(RedisError):
        for half in filter(None, (keys[middle:], keys[:middle])):
            queue.enqueue(half, at_front=True)
