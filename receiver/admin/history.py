"""The History page."""

from flask import render_template, request, url_for

from receiver.admin import login, query
from receiver.database import reading
from receiver.events import history
from receiver.events.history import Subject
from receiver.payloads import storable

blueprint = login.section("history", __name__)


@blueprint.get("/history")
def index() -> str:
    about = [Subject.parse(storable(text)) for text in request.args.getlist("about") if text]
    with reading.snapshot() as db:
        page = history.newest(db, about or None, query.cursor(key_length=1))
    return render_template("admin/history.html", page=page, about=about)


@blueprint.app_template_global()
def subject_link(text: str) -> tuple[str, str]:
    """Return a stored subject's label and address. A search finds the kinds that only the plugin knows."""
    kind, name = Subject.parse(text)
    if kind == "event":
        source, _, event_id = name.partition(":")
        return event_id, url_for("events.show", source=source, id=event_id)
    if kind in ("destination", "message"):
        return name, url_for("outbox.index")
    return name, url_for("events.index", q=name)
