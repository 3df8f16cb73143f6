"""Reads a page's query string, and builds the link to the next page."""

from datetime import datetime, timedelta
from urllib.parse import urlencode

from flask import abort, request

from receiver import times
from receiver.database.reading import Cursor
from receiver.payloads import storable

CURSOR = ("at", "key")


def exact(name: str) -> str:
    """Read a value that came from one of our links. It is not trimmed, since an id may begin or end with a space."""
    return storable(request.args.get(name, ""))


def typed(name: str) -> str:
    return exact(name).strip()


def period() -> tuple[datetime | None, datetime | None]:
    """Read Since and Until. The day, minute or second that Until names is part of the period."""
    since = when("since")
    until = when("until", after=since)
    if since and until and since >= until + (times.length_of(typed("until")) or timedelta(seconds=1)):
        raise ValueError(f"“Until” ({times.stamp(until)}) is before “since” ({times.stamp(since)}).")
    return since, until and until + times.length_of(typed("until"))


def when(name: str, after: datetime | None = None) -> datetime | None:
    try:
        return times.parse_when(typed(name), after) if typed(name) else None
    except ValueError as error:
        raise ValueError(f"For “{name}”, {error}.") from None


def cursor(key_length: int) -> Cursor | None:
    key = tuple(map(storable, request.args.getlist("key")))
    try:
        at = when("at")
    except ValueError:
        at = None
    if at and len(key) == key_length:
        return Cursor(at, key)
    if typed("at") or key:
        abort(400, "The link to this page is incomplete. Start again from the first page.")
    return None


def page_link(after: Cursor | None) -> str:
    """Return this list's address with the same filters: its first page, or the page after the cursor."""
    pairs = [(name, value) for name, value in request.args.items(multi=True) if value and name not in CURSOR]
    if after:
        pairs += [("at", after.at.isoformat()), *(("key", part) for part in after.key)]
    return f"{request.path}?{urlencode(pairs)}".rstrip("?")
