"""Turns a verified request into the rows that are stored."""

import hashlib
import json
from collections.abc import Sequence

from receiver import payloads, sources
from receiver.events import NewEvent
from receiver.ingest.identity import Arrival, Stored
from receiver.ingest.nonces import Nonce
from receiver.sources.request import Request
from receiver.sources.source import Found, Source, Verified


def of(source: Source, request: Request, verified: Verified) -> list[Arrival]:
    options, kept, nonce = source.options, source.kept_headers(request.headers), None
    if verified.nonce:
        # The signed time may be ahead of ours by the tolerance, and is then accepted for as long again.
        nonce = Nonce(source.name, verified.nonce, hashlib.sha256(request.body).digest(), 2 * options.tolerance)
    return [
        Arrival(_row(source, found, kept), found.on_conflict, options.retry_fields, nonce)
        for found in source.events(request)
    ]


def summary(stored: Sequence[Stored]) -> dict[str, object]:
    """What the log says of a request's events. A batch is named by its first event, and is a duplicate if all are."""
    new = held = 0
    for each in stored:
        new, held = new + each.new, held + each.held
    fields: dict[str, object] = {"id": stored[0].key.id, "duplicate": not new} if stored else {}
    if len(stored) != 1:
        fields |= {"events": len(stored), "new": new}
    if held:
        fields["held"] = held
    return fields


def _row(source: Source, found: Found, kept: dict[str, str]) -> NewEvent:
    request, (payload, fixed_json) = found.request, found.request.parsed
    if fixed_json is not None and "Content-Type" in request.headers:  # A forward needs it, to label the bytes.
        kept = kept | {"content-type": request.headers["Content-Type"]}
    headers = payloads.dumps(kept) if kept else None
    refs = json.dumps(found_refs) if (found_refs := sources.refs(source.scheme, payload)) else None
    return NewEvent(source.name, found.id, found.type, fixed_json, request.body, headers, refs)
