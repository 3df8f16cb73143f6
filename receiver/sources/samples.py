"""Makes and signs a request as a source's provider would, for `flask send` and for tests."""

import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

from werkzeug.datastructures import Headers

from receiver import payloads
from receiver.payloads import Json
from receiver.sources import places
from receiver.sources.request import Request
from receiver.sources.source import Source

FORM = re.compile(rb"[\w.%-]+=\S*\s*")


def id_in(source: Source, payload: Json) -> str:
    in_body = [place for place in source.options.id_from if place != places.RANDOM]
    return places.first(in_body, Request(json.dumps(payload).encode()))


def body(source: Source, event_id: str, event_type: str, payload: Json) -> bytes:
    """The payload with an id and a type wherever the provider puts them in the body, and in a batch if it sends one."""
    list_path = source.options.batch_from.partition(":")[2]
    event = Request(json.dumps(payload).encode())
    if list_path and isinstance(payloads.dig(payload, list_path), list):  # The payload is a whole batch already.
        return event.body
    event = _with_id_and_type(source, event, event_id, event_type, in_body=True)
    if source.options.batch_from:
        return json.dumps(places.with_value({}, list_path, [event.payload])).encode()
    return event.body


def signed(
    source: Source,
    raw: bytes,
    event_id: str,
    event_type: str,
    secret: str | None = None,
    headers: dict[str, str] | None = None,
) -> Request:
    """The request that the provider would send with this body. Raises NotImplementedError if we cannot sign it."""
    kind = "x-www-form-urlencoded" if FORM.fullmatch(raw) else "json"
    request = source.request(raw, Headers({"Content-Type": f"application/{kind}", "X-Show-Event-Id": "yes"}))
    request = _with_id_and_type(source, request, event_id, event_type, in_body=False).with_headers(headers or {})
    return source.scheme.sign_request(request, secret or source.secrets[0], event_id)


def path(source: Source, request: Request) -> str:
    return f"{source.path}?{request.query_string}" if request.query_string else source.path


def is_accepted(status: int, answer: str) -> bool:
    return 200 <= status < 300 and answer != '{"accepted": false}'


def stored_id(response_headers: Mapping[str, str]) -> str:
    return unquote(response_headers.get("X-Event-Id", ""))


def _with_id_and_type(source: Source, request: Request, event_id: str, event_type: str, in_body: bool) -> Request:
    values: dict[str, str] = {}
    id_from = [place for place in source.options.id_from if place != places.RANDOM]
    if id_from and places.first(id_from, request) != event_id:
        values |= _spread(id_from, event_id)
    if source.options.type_from:
        values |= _spread(list(source.options.type_from), event_type)
    for place, value in values.items():
        if place.startswith("body:") == in_body:
            request = places.put(place, value, request)
    return request


def _spread(choices: list[str], value: str) -> dict[str, str]:
    """Share a value among the parts of the first place that it has enough dots for. Failing that, each part gets it."""
    for parts in map(places.parts, choices):
        if len(parts) == len(pieces := value.split(".", len(parts) - 1)):
            return dict(zip(parts, pieces, strict=True))
    fewest = min(choices, key=lambda place: len(places.parts(place)))
    return dict.fromkeys(places.parts(fewest), value)
