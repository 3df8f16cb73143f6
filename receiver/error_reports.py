"""Sends the log's errors to Sentry, if SENTRY_DSN is set.

A report holds the log line, which never has a payload or a secret, and the exception's type and frames.
"""

import functools
import logging
import os
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from receiver import env, errors, logs, settings

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

MOST_AN_HOUR = 10  # One bug or outage would otherwise spend a month's quota. Each process counts for each error.


@functools.cache
def install() -> None:
    with suppress(env.SettingsError, ValueError):  # The check of the settings names a bad `.env` or DSN.
        env.load()
        if dsn := os.environ.get("SENTRY_DSN", "").strip():
            _start(dsn)


def _start(dsn: str) -> None:
    import sentry_sdk  # Only those who use Sentry pay for its memory.
    from sentry_sdk.integrations.logging import EventHandler

    # The SDK's integrations stay off, because they would add request bodies, queries and other log lines.
    sentry_sdk.init(
        dsn,
        before_send=_without_private_text,
        default_integrations=False,
        auto_session_tracking=False,
        attach_stacktrace=False,
        data_collection={"stack_frame_variables": False, "frame_context_lines": 0},
    )
    client = sentry_sdk.get_client()

    class Handler(EventHandler):
        def emit(self, record: logging.LogRecord) -> None:
            # A processor may call `init` again, and its client would add local variables and breadcrumbs.
            with sentry_sdk.isolation_scope() as scope:
                scope.clear()
                scope.set_client(client)
                super().emit(record)

        def flush(self) -> None:
            client.flush()

    handler = Handler(logging.WARNING)
    handler.addFilter(is_worth_a_report)
    # Flask logs to "receiver" too. The owner's loggers are left out, since their lines may quote a payload.
    for name in ("receiver", "gunicorn.error"):
        logging.getLogger(name).addHandler(handler)


def is_worth_a_report(record: logging.LogRecord) -> bool:
    if record.levelno < logging.ERROR and not logs.exception_of(record):
        return False
    reported = _reported_in(hour=int(time.monotonic() // 3600))
    reported[_kind(record)] += 1
    return reported[_kind(record)] <= MOST_AN_HOUR


@functools.lru_cache(maxsize=1)
def _reported_in(hour: int) -> Counter[str]:
    return Counter()


def _kind(record: logging.LogRecord) -> str:
    """Every attempt that one bug fails belongs to one issue in Sentry, whether it is retried or is the last."""
    fields = logs.fields_of(record)
    return str(fields.get("error") or fields["msg"])


def _without_private_text(report: "Event", hint: "Hint") -> "Event":
    from sentry_sdk.utils import event_from_exception

    if not (record := hint.get("log_record")):  # The owner's own code has made this report.
        return report
    tags = {name: str(value)[:200] for name, value in logs.fields_of(record).items() if value is not None}
    what = tags.pop("msg")
    report.update({"logentry": {"message": what}, "tags": tags, "fingerprint": [_kind(record)], "extra": {}})
    if error := logs.exception_of(record):
        described, _ = event_from_exception(error)
        frames = described["exception"]["values"][-1].get("stacktrace")
        value = f"{what}: {errors.kind(error)}"
        report["exception"] = {"values": [{"type": errors.name(error), "value": value, "stacktrace": frames}]}
    if tags.keys() >= {"source", "id"}:  # The event's page shows the error's text, which the report leaves out.
        report["extra"]["dashboard"] = settings.current().admin_link("event", source=tags["source"], id=tags["id"])
    return report
