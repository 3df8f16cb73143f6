"""Alerts when Postgres has taken no events for a minute, and when it takes them again.

The first alert is sent directly, because the outbox is in Postgres. A channel that fails is tried again each minute.
"""

import time
import uuid
from contextlib import suppress

from redis import RedisError
from sqlalchemy import text

from receiver import logs
from receiver.database import problems
from receiver.database.engine import DATABASE_ERRORS, database, redis
from receiver.outbox import alert
from receiver.outbox.channel import Undelivered
from receiver.outbox.stage import alert_targets, stage_alert

ALERT_AFTER = 60
KEY = "webhook-receiver:database-alert"  # The worker dyno that sets this key is the one that alerts.
TRY_TO_WRITE = text("SET LOCAL lock_timeout = '200ms'; UPDATE webhook_events SET attempts = 0 WHERE false")


class DatabaseWatch:
    def __init__(self) -> None:
        self.alert_at: float | None = None
        self.alerted_without_redis = False
        self.unsent: list[str] | None = None  # These targets have yet to take this outage's alert.

    def watch_database(self) -> None:
        try:
            with database().begin() as db:
                db.execute(TRY_TO_WRITE)
            if _alerted_by_any() or self.alerted_without_redis:
                with database().begin() as db:
                    stage_alert(db, f"database {uuid.uuid4()}", "Postgres takes events again", "Work has resumed.")
        except DATABASE_ERRORS as error:
            if self.alert_at is None:
                self.alert_at = time.monotonic() + ALERT_AFTER
            elif time.monotonic() >= self.alert_at:
                self._alert(problems.explain(error).text)
        else:
            self.alert_at, self.alerted_without_redis, self.unsent = None, False, None

    def _alert(self, cause: str) -> None:
        if self.unsent is None:
            self.unsent = alert_targets() if self._is_first_to_alert() else []
        text = f"{cause}\nDeliveries get 503, so most providers will send them again. Stored events are waiting."
        for target in self.unsent.copy():
            try:
                alert.send(target, {"title": "Postgres has taken no events for a minute", "text": text})
                self.unsent.remove(target)
            except Undelivered as error:
                logs.error("message_failed", channel="alert", target=target, error=error)
        self.alert_at = time.monotonic() + ALERT_AFTER

    def _is_first_to_alert(self) -> bool:
        try:
            return bool(redis().set(KEY, 1, nx=True))
        except RedisError:
            self.alerted_without_redis = True  # Then each worker dyno alerts.
            return True


def _alerted_by_any() -> bool:
    """Say whether an alert has gone out, and forget it."""
    with suppress(RedisError):
        return bool(redis().delete(KEY))
    return False
