"""Cuts a list out of a JSON body without parsing it, so that each element keeps its own bytes, digit for digit."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

MOST_EVENTS = 5000  # in one request

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
KEY = re.compile(rb"(%s)\s*+:\s*+" % _STRING, re.DOTALL)
SCALAR = re.compile(rb"%s|[\w.+-]++" % _STRING, re.DOTALL)
NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%s)*+([\[\]{}])' % _STRING, re.DOTALL)
OPENING = re.compile(rb"[\[{]\s*+")
AFTER_MEMBER = re.compile(rb"\s*+(?:,\s*+|(?=[\]}]))")
END = re.compile(rb"[\]}]\s*+\Z")


class TooManyEvents(Exception):
    pass


def split(body: bytes, place: str) -> list[bytes] | None:
    """The elements of the list at `body` or `body:dotted.path`, or None if no list is there."""
    try:
        start, end = _match(START, body, 0).end(), len(body)
        for step in filter(None, place.partition(":")[2].split(".")):
            # This unpacking fails for a repeated key too, which two parsers might read differently.
            [(start, end)] = [span for key, span in _members(body, start, end) if key == step.encode()]
        if not body.startswith(b"[", start):
            return None
        spans = [span for _, span in islice(_members(body, start, end), MOST_EVENTS + 1)]
    except ValueError:
        return None
    if len(spans) > MOST_EVENTS:
        raise TooManyEvents
    return [body[start:end] for start, end in spans]


def members(body: bytes, names: Collection[str]) -> list[bytes]:
    """Cut the members with these names out of an object, each with its name. Raises ValueError if it is no JSON."""
    wanted, found = {name.encode() for name in names}, _members(body, _match(START, body, 0).end(), len(body))
    return [b'"%s":%s' % (key, body[start:end]) for key, (start, end) in found if key in wanted]


def _members(body: bytes, start: int, end: int) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Yield the key or index, and the span, of each value in the one object or list that these bytes must hold."""
    at, index, is_object = _match(OPENING, body, start).end(), 0, body.startswith(b"{", start)
    while not END.match(body, at, end):
        key = b"%d" % index
        if is_object:
            found = _match(KEY, body, at)
            key, at = found[1][1:-1], found.end()
        value_end = _end_of_value(body, at)
        yield key, (at, value_end)
        at, index = _match(AFTER_MEMBER, body, value_end).end(), index + 1


def _end_of_value(body: bytes, at: int) -> int:
    if not body.startswith((b"[", b"{"), at):
        return _match(SCALAR, body, at).end()
    depth = 0
    while True:
        bracket = _match(NEXT_BRACKET, body, at)
        at, depth = bracket.end(), depth + (1 if bracket[1] in b"[{" else -1)
        if not depth:
            return at


def _match(pattern: re.Pattern[bytes], body: bytes, at: int) -> re.Match[bytes]:
    if not (found := pattern.match(body, at)):
        raise ValueError("This is not JSON")
    return found
