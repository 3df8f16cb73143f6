"""The names that an owner's modules import. Everything else in this package is private."""

from receiver.errors import DoNotRetry, RetryLater
from receiver.outbox.stage import stage_alert, stage_call, stage_mail
from receiver.registry import Event, on
from receiver.sources.request import Reply, Request
from receiver.sources.schemes.base import Scheme

__all__ = [
    "DoNotRetry",
    "Event",
    "Reply",
    "Request",
    "RetryLater",
    "Scheme",
    "on",
    "stage_alert",
    "stage_call",
    "stage_mail",
]
