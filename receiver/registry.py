"""The owner's processors, and the event that they are given."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from numbers import Number
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from receiver import errors
from receiver.payloads import Json


@dataclass(frozen=True)
class Event:
    provider: str
    id: str
    type: str
    payload: Json = field(repr=False)
    attempt: int = 1
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # Their names are in lower case.
    raw_body: bytes = field(default=b"", repr=False)
    received_at: datetime | None = None


Processor = Callable[[Event, Any], object]
KeyFunction = Callable[[Event], str | int | float | None]
P = TypeVar("P", bound=Processor)


class Registration(NamedTuple):
    source: str
    patterns: tuple[str, ...]
    connect: bool
    function: Processor
    key: KeyFunction | None = None
    orm: bool = False

    @property
    def name(self) -> str:
        return f"{self.function.__module__}.{getattr(self.function, '__name__', 'processor')}"

    def takes(self, source: str, event_type: str) -> bool:
        return self.source == source and any(type_matches(pattern, event_type) for pattern in self.patterns)


registrations: list[Registration] = []
is_complete = False  # Only a worker sets this, since no other process knows all the processors.
NO_GENERATOR = "a processor must not be a generator: calling one runs nothing"
WAITING_FOR = "the processor "
_threads = threading.local()


def on(
    source: str, *patterns: str, connect: bool = False, key: KeyFunction | None = None, orm: bool = False
) -> Callable[[P], P]:
    """Run the function for this source's events of these types, in which `*` stands for any text.

    Events of Stripe's connected accounts reach it only with `connect=True`. Events for which `key` gives the same
    value run one at a time, in order. With `orm=True` the second argument is a SQLAlchemy Session.
    """
    if not patterns or not all(isinstance(word, str) and word for word in (source, *patterns)):
        raise TypeError('@on takes a source and then event types, such as @on("github", "push") or @on("github", "*")')
    if key is not None and not _accepts(key, "event"):
        raise TypeError('`key` is a plain function of the event, such as key=lambda event: event.payload["id"]')

    def register(function: P) -> P:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(NO_GENERATOR)
        if not _accepts(function, "event", "db"):
            raise TypeError("a processor takes two arguments: (event, db)")
        registrations.append(Registration(source.lower(), patterns, connect, function, key, orm))
        return function

    return register


def _accepts(function: Callable[..., object], *arguments: str) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def type_matches(pattern: str, event_type: str) -> bool:
    """Only `*` is a wildcard. fnmatch has two more, and takes a character that is alone in brackets literally."""
    return fnmatchcase(event_type, pattern.replace("[", "[[]").replace("?", "[?]"))


def as_like(pattern: str) -> str:
    """Return the pattern for SQL's LIKE."""
    return pattern.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_").replace("*", "%")


def processors_for(source: str, event_type: str, connected_account: bool = False) -> list[Registration]:
    """Return them in the order of registration, and each once, however many of its patterns match."""
    found: dict[Processor, Registration] = {}
    for each in registrations:
        if (each.connect or not connected_account) and each.takes(source, event_type):
            found.setdefault(each.function, each)
    return list(found.values())


def may_want(source: str, event_type: str) -> bool:
    return not is_complete or bool(processors_for(source, event_type))


def keyed_patterns(source: str) -> list[str]:
    return [pattern for each in registrations if each.key and each.source == source for pattern in each.patterns]


def has_key(source: str, event_type: str) -> bool:
    return any(each.key and each.takes(source, event_type) for each in registrations)


def key_of(event: Event) -> str | None:
    """Return the one key that the event's processors give it, as text."""
    given: dict[str, str] = {}
    for each in registrations:
        if each.key and each.takes(event.provider, event.type) and (key := each.key(event)) is not None:
            if not isinstance(key, str | Number):
                raise TypeError(f"The key of {each.name} must be text, a number or None, not {type(key).__name__}")
            given.setdefault(str(key), each.name)
    if len(given) > 1:
        named = " and ".join(f"{name} gives {key!r}" for key, name in given.items())
        raise ValueError(f"An event has one key, but {named}")
    return next(iter(given), None)


def call(processor: Registration, event: Event, db: Connection) -> None:
    try:
        if not processor.orm:
            _run(processor, event, db)
            return
        # In this mode the Session's own commit and rollback end only a savepoint.
        with Session(db, join_transaction_mode="create_savepoint") as session:
            _run(processor, event, session)
            session.commit()
    except errors.RetryLater as later:
        raise errors.Postponed(WAITING_FOR + processor.name, str(later), later.after) from later


def _run(processor: Registration, event: Event, db: Connection | Session) -> None:
    result = processor.function(event, db)
    # `on` checks this too, but cannot see a generator that another decorator has wrapped.
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{processor.name}: {NO_GENERATOR}")
    if inspect.isawaitable(result):
        # One loop serves all events, because a client that a module has made stays bound to its first loop.
        if not hasattr(_threads, "runner"):
            _threads.runner = asyncio.Runner()
        _threads.runner.run(_awaited(result), context=contextvars.copy_context())


async def _awaited(result: Awaitable[object]) -> None:
    earlier = asyncio.all_tasks()
    try:
        await result
    except BaseException as error:
        # What a failed attempt has started would otherwise go on inside later events.
        started = asyncio.all_tasks() - earlier
        for task in started:
            task.cancel()
        await asyncio.gather(*started, return_exceptions=True)
        # A TaskGroup wraps its tasks' errors, which would hide a RetryLater or a DoNotRetry.
        if isinstance(error, ExceptionGroup) and len({type(each) for each in error.exceptions}) == 1:
            raise error.exceptions[0] from None
        raise
