"""Reads a page's query string, and builds the link to the next page."""

from datetime import datetime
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


def shown_at() -> datetime:
    """Read when the form's page was drawn, so that its button acts on nothing that has come or changed since."""
    if not (shown := _time("shown")):
        abort(400, "This form is incomplete. Nothing was changed: reload its page and try again.")
    return shown


def _time(name: str) -> datetime | None:
    try:
        return times.parse_when(typed(name))
    except ValueError:
        return None


def cursor(key_length: int) -> Cursor | None:
    key = tuple(map(storable, request.args.getlist("key")))
    if (at := _time("at")) and len(key) == key_length:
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
