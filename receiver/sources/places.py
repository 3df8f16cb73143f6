"""A place says where a value is in a request: `header:Name`, `body:dotted.path` or `query:name`.

A `+` between places joins their values with a dot.
"""

import functools
import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from receiver import payloads
from receiver.sources.request import Request

HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")  # gunicorn drops a header with an underscore in its name.
PLACE = re.compile(rf"header:{HEADER_NAME.pattern}|(?:body|query):\S+")
RANDOM = "random"


@functools.cache
def parts(place: str) -> list[str]:
    return re.split(r"\+(?=(?:header|body|query):)", place)


def is_place(text: str) -> bool:
    return all(map(PLACE.fullmatch, parts(text)))


def top_fields(places: Sequence[str]) -> set[str]:
    """The top-level fields of the body that these places are in."""
    return {place.removeprefix("body:").partition(".")[0] for place in places if place.startswith("body:")}


def value_at(place: str, request: Request) -> str:
    """The text or number at one place, or an empty string."""
    kind, _, name = place.partition(":")
    if kind == "header":
        # The value is stripped as it is for verifying, or a replay could pad a signed id into a new one.
        value = request.headers.get(name, "").strip()
    elif kind == "query":
        value = request.query.get(name, "")
    elif (value := payloads.dig(request.payload, name)) is None and name[0].isdigit():
        value = payloads.dig(request.payload, f"body.{name}")  # A body that is a list is kept under this key.
    return payloads.storable(str(value)) if type(value) in (str, int, float) else ""


def first(places: Sequence[str], request: Request) -> str:
    """The value of the first place that has one. A joined place has one only if all its parts do."""
    for place in places:
        if place == RANDOM:
            return uuid.uuid4().hex
        if all(values := [value_at(part, request) for part in parts(place)]):
            return ".".join(values)
    return ""


def put(place: str, value: str, request: Request) -> Request:
    """The same request with a value at one place. Samples are made with this."""
    kind, _, name = place.partition(":")
    if value_at(place, request) == value:  # Otherwise an id that is a number would become text.
        return request
    if kind == "header":
        return request.with_headers({name: value})
    if kind == "query":
        return replace(request, query_string=urlencode(request.query | {name: value}))
    return request.with_body(json.dumps(with_value(request.payload, name, value)).encode())


def with_value(node: Any, path: str, value: Any) -> Any:
    """A copy of a JSON value with another value at a dotted path, whose missing objects and lists are made."""
    if not path:
        return value
    key, _, rest = path.partition(".")
    if key.isdecimal() and not isinstance(node, dict):
        items = list(node) if isinstance(node, list) else []
        items += [None] * (int(key) + 1 - len(items))
        items[int(key)] = with_value(items[int(key)], rest, value)
        return items
    fields = node if isinstance(node, dict) else {}
    return fields | {key: with_value(fields.get(key), rest, value)}
