"""Reads the fields of a body that its signature needs. A stranger chose it, so time and memory must stay small."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from receiver.sources import batches, multipart
from receiver.sources.request import Rejected, Request

PARSED_WHOLE = 256 * 1024  # Of a body larger than this, only the top-level fields that are named are parsed.
LARGEST_FIELD = 2**20
MOST_VALUES = 100_000


def outline(request: Request, names: Collection[str]) -> Request:
    """Return a request that may be parsed, and that has the same values for these top-level fields."""
    if not names:
        return request
    if request.is_multipart:
        parts = [part for part in multipart.parts(request.body, request.content_type, names) if not part.filename]
        fields = {part.name: part.data.decode(errors="replace") for part in parts if len(part.data) <= PARSED_WHOLE}
        if len(fields) < len(parts):
            raise Rejected("malformed")
        return replace(request, body=json.dumps(fields).encode(), takes_multipart=False)
    if len(request.body) <= PARSED_WHOLE:
        return request
    if request.is_form and not request.body.startswith(b"{"):
        field = re.compile(
            rb"(?<![^&])(?:%s)=[^&]{0,4096}(?![^&])" % b"|".join(re.escape(name.encode()) for name in names)
        )
        return request.with_body(b"&".join(found[0] for found in islice(field.finditer(request.body), 100)))
    require_few_values(request)
    members = batches.members(request.body, names)
    if sum(map(len, members)) > LARGEST_FIELD:
        raise Rejected("malformed")
    return request.with_body(b"{%s}" % b",".join(members))


def require_few_values(request: Request) -> None:
    """Call this before walking through unverified JSON. It counts the marks that start a value."""
    if sum(map(request.body.count, b",[{")) > MOST_VALUES:
        raise Rejected("malformed")
