"""The pages about events: the list, one event, and the dead ones."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from flask import Response, abort, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup
from sqlalchemy import Connection

from receiver import plugins, settings, sources
from receiver.admin import login, query
from receiver.database import reading
from receiver.database.reading import Cursor, Record
from receiver.events import attempts, history, listing, value_search
from receiver.events.search import STATES, Filter
from receiver.outbox import outgoing

blueprint = login.section("events", __name__)
MOST_SHOWN = 200_000  # A page shows this many bytes of a body, because browsers are slow with megabytes.
INDENT = re.compile(r"^( +)\1", re.MULTILINE)  # Postgres indents JSON by four, which we halve for phones.


@blueprint.get("/events")
def index() -> ResponseReturnValue:
    term, after, problem, found = query.typed("q"), query.cursor(key_length=2), None, None
    with reading.snapshot() as db:
        mentions = (reading.unless_locked(db, lambda: plugins.search_terms(db, term)) or [term]) if term else []
        try:
            wanted = _filter(mentions)
        except ValueError as error:
            problem = str(error)
        else:
            found = reading.unless_locked(db, lambda: value_search.find(db, term, wanted, after))
        if found and [row.id for row in found.page.rows] == [term] and not after:
            return redirect(url_for(".show", source=found.page.rows[0].provider, id=term), 303)
        kinds = reading.unless_locked(db, lambda: listing.kinds(db)) or ()
        panels = _panels(db, [term] if term else [])
    html = render_template(
        "admin/events.html",
        page=found and found.page,
        stopped=found and found.stopped_at and Cursor(found.stopped_at, ("", "")),
        problem=problem,
        panels=panels,
        sources=sorted({*settings.current().sources, *(kind.provider for kind in kinds), query.typed("source")} - {""}),
        types=sorted({kind.event_type for kind in kinds}),
        states=STATES,
    )
    return html, 400 if problem else 200


def _panels(db: Connection, ids: Sequence[str]) -> list[Markup | None]:
    return [reading.unless_locked(db, partial(panel, db, ids)) for panel in plugins.installed.subject_panels if ids]


def _filter(mentions: list[str]) -> Filter:
    if (state := query.typed("state")) and state not in STATES:
        raise ValueError(f"For “state”, give one of: {', '.join(STATES)}.")
    since, until = query.period()
    return Filter(
        source=query.typed("source"),
        type=query.typed("type"),
        state=state,
        since=since,
        until=until,
        error_kind=query.exact("error"),
        message_digest=query.exact("message"),
        mentions=mentions,
        missed=bool(query.typed("missed")),
    )


@blueprint.get("/event")
def show() -> ResponseReturnValue:
    with reading.snapshot() as db:
        event = named(db)
        too_large = (event.size or 0) > MOST_SHOWN
        payload = "" if too_large else INDENT.sub(r"\1", listing.payload_text(db, event))
        is_raw = too_large or bool(event.size and payload.split() == ["{", "}"])
        body = listing.body(db, event, MOST_SHOWN).decode(errors="replace") if is_raw else payload[:MOST_SHOWN]
        subjects = [history.event(event.provider, event.id)]
        html = render_template(
            "admin/event.html",
            subjects=subjects,
            history=history.newest(db, subjects, size=10),
            event=event,
            body=body,
            is_raw=is_raw,
            is_cut=too_large or len(payload) > MOST_SHOWN,
            is_fact=event.provider == sources.FACTS,
            unfinished=attempts.UNFINISHED,
            most_attempts=settings.MAX_ATTEMPTS,
            messages=outgoing.caused_by(db, event.provider, event.id),
            panels=_panels(db, event.refs or ()),
        )
    return html, {"Refresh": str(_reload_after(event))} if event.due_at else {}


def _reload_after(event: Record) -> int:
    """Reload when the next attempt is due, and then ever more rarely, so that the page can be read meanwhile."""
    late = (datetime.now(UTC) - (event.started_at if event.running else event.due_at)).total_seconds()
    return math.ceil(1 - late) if late < -1 else min(2 + int(max(late, 0) / 4), 60)


@blueprint.get("/event/body")
def download() -> Response:
    with reading.snapshot() as db:
        event = named(db)
        if event.pruned_at:
            abort(404, "This event was pruned, so its body is gone.")
        body = listing.payload_text(db, event).encode() if event.size is None else listing.body(db, event)
    headers = {"Content-Disposition": 'attachment; filename="event-body.txt"'}
    return Response(body, headers=headers, mimetype="application/octet-stream")


@blueprint.get("/dead")
def dead() -> str:
    with reading.snapshot() as db:
        groups = reading.unless_locked(db, lambda: listing.dead_groups(db))
    return render_template("admin/dead.html", groups=groups, is_cut=len(groups or ()) == listing.MOST_GROUPS)


def named(db: Connection) -> Record:
    found = listing.named(db, query.exact("id"), query.exact("source"))
    if not found:
        abort(
            404,
            f"No event “{query.exact('id')}” is stored. It may have been rejected, or never have come.",
        )
    if len(found) > 1:
        abort(400, f"Several sources sent this id: {', '.join(event.provider for event in found)}. Search for it.")
    return found[0]
