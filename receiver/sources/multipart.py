"""Reads `multipart/form-data`, in which Mailgun posts a mail that has attachments."""

import hashlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from werkzeug.http import parse_options_header
from werkzeug.sansio.multipart import Data, Epilogue, Field, File, MultipartDecoder, NeedData

from receiver.payloads import Json

MOST_PARTS = 1000
CHUNK = 2**16
LARGEST_HEADERS = 2**18


class Part(NamedTuple):
    name: str
    filename: str | None
    content_type: str | None
    data: bytearray


def parts(body: bytes, content_type: str, names: Collection[str] | None = None) -> list[Part]:
    """Return all the parts, or only those with these names. Raises an error if the body is not whole."""
    found, part = [], None
    for event in _events(body, parse_options_header(content_type)[1]["boundary"]):
        if isinstance(event, Field | File):
            part = Part(event.name, getattr(event, "filename", None), event.headers.get("Content-Type"), bytearray())
            part = part if names is None or part.name in names else None
            found += [part] if part else []
        elif isinstance(event, Data) and part:
            part.data.extend(event.data)
    return found


def payload(body: bytes, content_type: str) -> Json:
    """A file is described, and its bytes stay in the body. Nothing here depends on the boundary."""
    values: dict[str, list[Any]] = {}
    for name, filename, kind, data in parts(body, content_type):
        file = {
            "filename": filename,
            "content_type": kind,
            "size": len(data),
            "sha256": hashlib.sha256(data).hexdigest(),
        }
        values.setdefault(name, []).append(data.decode(errors="replace") if filename is None else file)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def _events(body: bytes, boundary: str) -> Iterator[object]:
    decoder = MultipartDecoder(boundary.encode(), LARGEST_HEADERS, max_parts=MOST_PARTS)
    for start in range(0, len(body) + CHUNK, CHUNK):
        decoder.receive_data(body[start : start + CHUNK] or None)
        while not isinstance(event := decoder.next_event(), NeedData):
            if isinstance(event, Epilogue):
                return
            yield event
