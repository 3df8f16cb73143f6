"""Alerts about dead events. The first few with one error each get an alert, and the rest share ever rarer summaries."""

import shlex
import uuid

from sqlalchemy import Connection

from receiver import settings
from receiver.database import timestamps
from receiver.database.engine import database
from receiver.events import attempts
from receiver.events.attempts import Claim, Failure
from receiver.outbox.stage import stage_alert

ONE_BY_ONE = 3
RESET_AFTER = 3600  # An error's count starts again after this many seconds in which it killed no event.
FIRST_SUMMARY_AFTER = 15  # This is in seconds. Each further wait is four times the last, up to RESET_AFTER.
SUMMARY = "dead summary"
LISTED = 10


def report(db: Connection, claim: Claim, failure: Failure) -> None:
    """Call this in the transaction that makes the event dead."""
    deaths = timestamps.count_in_a_row(db, f"dead {failure.kind}", RESET_AFTER)
    if deaths > ONE_BY_ONE:
        attempts.mark_unreported(db, claim.pk)
        if deaths == ONE_BY_ONE + 1:  # A new burst gets its first summary soon, however long the last wait was.
            timestamps.clear(db, SUMMARY)
            timestamps.put(db, SUMMARY)
        return
    text = (
        f"Event {claim.id} ({claim.type}) from {claim.provider} is unprocessed after attempt {claim.attempt}, "
        f"and will not be tried again by itself.\n{failure.message[:500]}\n"
        f"Once the cause is fixed: flask reprocess {shlex.quote(claim.id)}"
    )
    title = f"Dead event: {claim.provider} {claim.id} ({failure.kind})"
    stage_alert(db, f"dead {claim.provider} {claim.id} {claim.fence.timestamp()}", title, text)


def summarise() -> None:
    with database().begin() as db:
        last = timestamps.get(db, SUMMARY)
        wait = min(FIRST_SUMMARY_AFTER * 4 ** min(last.times - 1, 10), RESET_AFTER) if last else 0
        if not (attempts.any_unreported(db) and timestamps.claim_period(db, SUMMARY, wait)):
            return
        if not (groups := attempts.take_unreported(db, LISTED)):
            return
        lines = [
            f"{count} of {kind}: {', '.join(ids)}{' …' if count > len(ids) else ''}"
            for kind, count, ids in groups[:LISTED]
        ]
        lines.append(f"Once the cause is fixed: flask reprocess --dead {settings.current().admin_link('dead')}")
        title = f"More dead events: {sum(count for _, count, _ in groups)}"
        stage_alert(db, f"{SUMMARY} {uuid.uuid4()}", title, "\n".join(lines).strip())
