"""Alerts about held events, once a day for each source that has any."""

import shlex
import uuid

from sqlalchemy import func, select

from receiver import settings
from receiver.database import timestamps
from receiver.database.engine import database
from receiver.events.search import HELD, c
from receiver.outbox.stage import stage_alert
from receiver.words import counted

ONCE_IN = 86400  # seconds


def look() -> None:
    with database().connect() as db:
        held = db.execute(select(c.provider, func.count(), func.max(c.id)).where(HELD).group_by(c.provider)).all()
    for source, count, example in held:
        with database().begin() as db:
            if timestamps.claim_period(db, f"held {source}", ONCE_IN):
                title = f"{counted(count, 'event')} from {source} held: a known id came with another body"
                stage_alert(db, f"held {uuid.uuid4()}", title, _remedy(source, example))


def _remedy(source: str, example: str) -> str:
    prefix = f"{source.upper()}_WEBHOOK"
    lines = [
        f"Nothing is lost, and nothing has run. See one with: flask events {shlex.quote(example)}",
        f"If they are events of their own, set {prefix}_ID to a field that names the event, or set "
        f"{prefix}_ON_CONFLICT=new. Then: flask reprocess --held --source {source}",
        f"If they are repeats, set {prefix}_ON_CONFLICT=duplicate. Then: flask discard --held --source {source}",
        settings.current().admin_link("dead"),
    ]
    return "\n".join(lines).strip()
