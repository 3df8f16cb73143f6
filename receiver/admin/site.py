"""Adds the dashboard and the metrics to the app."""

from flask import Flask

from receiver import plugins
from receiver.admin import actions, events, formats, forms, history, login, metrics, outbox, overview, query, sessions
from receiver.words import PROGRAM

PAGES = (("Overview", "overview.show"), ("Events", "events.index"), ("Dead", "events.dead"), ("Outbox", "outbox.index"))


def register(app: Flask) -> None:
    app.session_interface = sessions.Sessions()
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(
        program=PROGRAM,
        csrf_token=forms.token,
        signed_in=sessions.signed_in,
        page_link=query.page_link,
        menu=lambda: [*PAGES, *plugins.installed.admin_pages, ("History", "history.index")],
    )
    for part in (login, overview, events, actions, outbox, history, metrics):
        app.register_blueprint(part.blueprint)
