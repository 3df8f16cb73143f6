"""What a person can do to events: retry or discard one, or a group of them."""

from flask import abort, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import ColumnElement, text

from receiver import events, queue, times
from receiver.admin import login, query
from receiver.admin.events import named
from receiver.database import reading
from receiver.database.engine import database
from receiver.events.search import DISCARDED_KIND, HELD, Filter, c
from receiver.words import counted

blueprint = login.section("actions", __name__)


@blueprint.post("/event/retry")
def retry() -> ResponseReturnValue:
    with reading.snapshot() as db:
        event = named(db)
    if _requeue(Filter(event.provider, ids=[event.id]), force=bool(request.form.get("force"))):
        flash("Queued for the worker, with five new attempts.", "ok")
    elif event.pruned_at:
        flash("Not queued: this event was pruned, so its body is gone.", "fail")
    elif event.processed_at and event.error_kind == DISCARDED_KIND:
        flash("Not queued: this event has been discarded meanwhile.", "warn")
    elif event.processed_at:
        flash("Not queued: this event has been processed meanwhile.", "warn")
    else:
        flash("Not queued: an attempt is under way.", "warn")
    return redirect(url_for("events.show", source=event.provider, id=event.id), 303)


@blueprint.post("/dead/retry")
def retry_group() -> ResponseReturnValue:
    source, error = query.exact("source"), query.exact("error")
    if not (source and error):
        abort(400, "Say which dead events to retry: give both a source and an error.")
    if count := _requeue(Filter(source, state="dead", error_kind=error, message_digest=query.exact("message"))):
        flash(f"Queued {counted(count, 'event')} for the worker.", "ok")
    else:
        flash("None of those is dead any longer.", "warn")
    login.log_action("requeued_dead", source=source, error=error, count=count)
    return redirect(url_for("events.dead"), 303)


@blueprint.post("/event/discard")
def discard() -> ResponseReturnValue:
    with reading.snapshot() as db:
        event = named(db)
    if _discard(Filter(event.provider, ids=[event.id]).where()):
        flash("Discarded. It will not run.", "ok")
    else:
        flash("Not discarded: this event has been retried or closed meanwhile.", "warn")
    return redirect(url_for("events.show", source=event.provider, id=event.id), 303)


@blueprint.post("/dead/discard")
def discard_held() -> ResponseReturnValue:
    """Discard only the events that the page counted, and none that has been held since."""
    try:
        source, until = query.exact("source"), times.parse_when(query.exact("until"))
    except ValueError:
        source = ""
    if not source:
        abort(400, "Say which held events to discard: give a source and a time.")
    count = _discard(Filter(source).where() & HELD & (c.received_at <= until))
    flash(
        f"Discarded {counted(count, 'event')}." if count else "None of those is held any longer.",
        "ok" if count else "warn",
    )
    return redirect(url_for("events.dead"), 303)


def _discard(where: ColumnElement[bool]) -> int:
    _fail_if_locked()
    keys = events.discard(where, request.form.get("note"))
    for key in keys[: events.BATCH]:
        login.log_action("discarded", source=key.provider, id=key.id)
    return len(keys)


def _requeue(wanted: Filter, force: bool = False) -> int:
    _fail_if_locked()
    keys = [
        key for batch in events.requeue(wanted.where(), force, request.form.get("note"), named=True) for key in batch
    ]
    queue.hurry(keys)
    for key in keys[: events.BATCH]:
        login.log_action("requeued", source=key.provider, id=key.id, force=force)
    return len(keys)


def _fail_if_locked() -> None:
    """The change would wait for as long as the lock lasts, and keep one of the pages' few connections meanwhile."""
    with database().begin() as db:
        db.execute(text("SET LOCAL lock_timeout = '1s'; LOCK webhook_events IN ROW EXCLUSIVE MODE"))
