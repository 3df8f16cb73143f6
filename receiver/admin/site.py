"""Adds the dashboard and the metrics to the app."""

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from receiver import plugins, settings
from receiver.admin import actions, events, formats, forms, guards, login, outbox, overview, query, sessions
from receiver.monitoring.metrics import Collector
from receiver.words import PROGRAM

PAGES = (("Overview", "overview.show"), ("Events", "events.index"), ("Dead", "events.dead"), ("Outbox", "outbox.index"))


def register(app: Flask) -> None:
    app.session_interface = sessions.Sessions()
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(
        program=PROGRAM,
        csrf_token=forms.token,
        typed_into=forms.typed_into,
        signed_in=sessions.signed_in,
        may_act=sessions.may_act,
        people=lambda: list(settings.current().people),
        page_link=query.page_link,
        menu=lambda: [*PAGES, *plugins.installed.admin_pages, ("History", "actions.history_page")],
    )
    for part in (login, overview, events, actions, outbox):
        app.register_blueprint(part.blueprint)
    app.add_url_rule("/metrics", view_func=metrics)


def metrics() -> Response:
    guards.require_token()
    guards.require_postgres()
    text = generate_latest(Collector())
    return Response(text, headers={"Cache-Control": "no-store"}, content_type=CONTENT_TYPE_PLAIN_0_0_4)
