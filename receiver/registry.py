"""The owner's processors, and the event that they are given."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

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


Processor = Callable[[Event, Connection], object]
P = TypeVar("P", bound=Processor)


class Registration(NamedTuple):
    source: str
    patterns: tuple[str, ...]
    connect: bool
    function: Processor


registrations: list[Registration] = []
is_complete = False  # Only a worker sets this, since no other process knows all the processors.
NOT_PLAIN = "a processor must be a plain function: calling an async one or a generator runs nothing"


def on(source: str, *patterns: str, connect: bool = False) -> Callable[[P], P]:
    """Run the function for this source's events of these types, in which `*` stands for any text.

    Events of Stripe's connected accounts reach it only with `connect=True`.
    """
    if not patterns or not all(isinstance(word, str) and word for word in (source, *patterns)):
        raise TypeError('@on takes a source and then event types, such as @on("github", "push") or @on("github", "*")')

    def register(function: P) -> P:
        lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(NOT_PLAIN)
        try:
            inspect.signature(function).bind("event", "db")
        except TypeError:
            raise TypeError("a processor takes two arguments: (event, db)") from None
        registrations.append(Registration(source.lower(), patterns, connect, function))
        return function

    return register


def type_matches(pattern: str, event_type: str) -> bool:
    """Only `*` is a wildcard. fnmatch has two more, and takes a character that is alone in brackets literally."""
    return fnmatchcase(event_type, pattern.replace("[", "[[]").replace("?", "[?]"))


def processors_for(source: str, event_type: str, connected_account: bool = False) -> list[Processor]:
    """Return them in the order of registration, and each once, however many of its patterns match."""
    matching = (
        each.function
        for each in registrations
        if each.source == source
        and (each.connect or not connected_account)
        and any(type_matches(pattern, event_type) for pattern in each.patterns)
    )
    return list(dict.fromkeys(matching))


def may_want(source: str, event_type: str) -> bool:
    return not is_complete or bool(processors_for(source, event_type))


def call(processor: Processor, event: Event, db: Connection) -> None:
    result = processor(event, db)
    # `on` checks this too, but cannot see an async function or a generator that another decorator has wrapped.
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{getattr(processor, '__name__', 'a processor')}: {NOT_PLAIN}")
