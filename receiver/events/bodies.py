"""The body of a claimed event. A small one comes with the claim, and a large one is loaded only if it is used.

Parsed JSON takes up to ten times the memory of its text, so the processes of a dyno work on one large body at a time.
"""

import fcntl
import functools
import json
import tempfile
from contextlib import nullcontext
from datetime import datetime
from typing import IO, Any

from sqlalchemy import Connection

from receiver import payloads
from receiver.errors import Postponed
from receiver.events import EventId
from receiver.payloads import Json
from receiver.registry import Event

LARGE = 2 * 2**20
# Postgres knows both sizes without reading the value. An event that we made ourselves has no `raw_body`.
SMALL = f"coalesce(octet_length(raw_body), pg_column_size(payload)) <= {LARGE}"
IF_SMALL = f"""CASE WHEN {SMALL} THEN payload::text END,
               CASE WHEN {SMALL} THEN raw_body WHEN raw_body IS NOT NULL THEN ''::bytea END"""

_lock_file: IO[bytes] | None = None
holding_lock = False  # The process must end after its attempt, which frees both the lock and the memory.


def take_large_ones_in_turn() -> None:
    """Call this before forking the processes that share a dyno's memory."""
    global _lock_file
    _lock_file = tempfile.TemporaryFile()  # noqa: SIM115


class Body:
    def __init__(self, db: Connection, key: EventId, text: str | None, raw: memoryview | None) -> None:
        self.db, self.key, self._text, self._raw = db, key, text, raw
        self.large, self.has_raw = text is None, raw is not None

    @functools.cached_property
    def payload(self) -> Json:
        if self.large and (lazy := payloads.parse_lazily(self._load_raw())):
            return lazy.payload
        payload: Json = json.loads(self._text or self._load("payload::text"))
        return payload

    def take_payload(self) -> Json:
        """Return the payload for the caller to keep and to change. Whoever asks next gets it parsed anew."""
        payload = self.payload
        del self.payload
        return payload

    @functools.cached_property
    def raw(self) -> bytes | None:
        if self._raw is None:
            return None
        return self._load_raw() if self.large else bytes(self._raw)

    def as_event(self, type: str, attempt: int, headers: dict[str, str] | None, received_at: datetime) -> Event:
        """Each processor gets a payload of its own, so that it cannot change what the next one is told."""
        payload, raw = ({}, b"") if self.large else (self.take_payload(), self.raw or b"")
        event = Event(*self.key, type, payload, attempt, headers or {}, raw, received_at)
        return LargeEvent.of(event, self) if self.large else event

    def reload(self) -> None:
        """Call this after changing the stored body."""
        if not self.large:
            self._text, self._raw = self._load("payload::text"), self._load("raw_body")
        for name in ("payload", "raw"):
            vars(self).pop(name, None)

    def reserve_memory(self) -> None:
        """Postpone the event if it is large and another process of this dyno has a large one."""
        global holding_lock
        if self.large and _lock_file:
            try:
                fcntl.lockf(_lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise Postponed("memory", "This worker is busy with another large event.", seconds=1) from None
            holding_lock = True

    def _load_raw(self) -> bytes:
        """Read it in parts, because the driver holds several copies of a value, at twice its size."""
        parts: list[memoryview] = []
        while part := self._load(f"substring(raw_body FROM {len(parts) * LARGE + 1} FOR {LARGE})"):
            parts.append(part)
        return b"".join(parts)

    def _load(self, column: str) -> Any:
        self.reserve_memory()
        query = f"SELECT {column} FROM webhook_events WHERE provider = %s AND id = %s"
        with nullcontext() if self.db.in_transaction() else self.db.begin():
            return self.db.exec_driver_sql(query, tuple(self.key)).scalar_one()


class LargeEvent(Event):
    """This loads `payload` and `raw_body` when they are first read, so a processor pays only for what it uses."""

    _body: Body

    @classmethod
    def of(cls, event: Event, body: Body) -> Event:
        large = object.__new__(cls)
        fields = {name: value for name, value in vars(event).items() if name not in ("payload", "raw_body")}
        vars(large).update(fields, _body=body)
        return large

    @functools.cached_property
    def payload(self) -> Json:
        return self._body.take_payload()

    @functools.cached_property
    def raw_body(self) -> bytes:
        return self._body.raw or b""
