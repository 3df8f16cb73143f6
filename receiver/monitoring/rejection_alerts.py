"""Alerts when a source's requests are rejected. A wrong secret loses events, yet none of them would ever be dead."""

import uuid

from receiver import settings
from receiver.database import timestamps
from receiver.database.engine import database
from receiver.monitoring import rejected, rejections
from receiver.outbox.stage import stage_alert

ONCE_IN = 6 * 3600  # Strangers can cause this alert, so it is sent only once in this many seconds.


def look() -> None:
    counts = rejections.recent(hours=2)
    for source in settings.current().sources:
        reasons = rejected.reasons_of(source, counts)
        if reasons.total() < rejected.THRESHOLD:
            continue
        lines = [f"{reasons.total()} requests were rejected in the last two hours.", rejected.cause(source, reasons)]
        if source == "payments":
            lines.append("This route answers 200 to a rejection, so the sender will not try again: ask it to resend.")
        with database().begin() as db:
            if timestamps.claim_period(db, f"rejections {source}", ONCE_IN):
                text = "\n".join([*lines, settings.current().admin_link("")]).strip()
                stage_alert(db, f"rejections {uuid.uuid4()}", f"Webhooks from {source} are being rejected", text)
