"""Makes every form of the dashboard act once, and only for the session that it was shown to.

A form's token is the session's CSRF token and a random part, so it names one showing of one form. A second request
with the same token and fields is a double click or a resubmission. It gets the first one's answer, and no view runs.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

from flask import Response, flash, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf, validate_csrf
from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from wtforms import ValidationError

from receiver.admin import logins, sessions
from receiver.admin.tables import webhook_forms
from receiver.database.engine import DATABASE_ERRORS, database
from receiver.payloads import Json, cleaned

LONGEST_WAIT = 10  # A repeat waits this many seconds for the first request to be answered.
OUTCOME_UNKNOWN = "This form was sent before, so it was not sent again. History shows whether it took effect."
KEPT_FOR = timedelta(days=1)  # A form expires sooner than this, so it cannot come again once its row is gone.
MOST_KEPT = 300  # A cookie holds 4 KB, so a refused form keeps this many characters of each field.
c = webhook_forms.c


def token() -> str:
    return f"{generate_csrf(g.session_key)}.{secrets.token_urlsafe(12)}"


def is_ours() -> bool:
    try:
        validate_csrf(request.form.get("csrf_token", "").rpartition(".")[0], g.session_key, logins.LIFETIME)
    except ValidationError:
        return False
    return True


def its_page() -> str:
    """Return the address of the page that the form was on, if the browser names one of ours."""
    with suppress(ValueError):
        page = urlsplit(request.referrer or "")
        if page.path.startswith(f"{sessions.PREFIX}/"):
            return f"{page.path}?{page.query}".removesuffix("?")
    return url_for("overview.show")


def keep_typed() -> None:
    """Let the page that follows show this refused form as it was filled in."""
    fields = {name: text[:MOST_KEPT] for name, text in request.form.items() if name != "csrf_token"}
    session["typed"] = {"form": [request.path, sorted(request.args.values())], "fields": fields}


def typed_into(action: str) -> dict[str, str]:
    """Return what `keep_typed` kept, if it was of the form with this address."""
    if "typed" in session:
        g.typed = session.pop("typed")
    url, kept = urlsplit(action), g.get("typed")
    form = [url.path, sorted(value for _, value in parse_qsl(url.query, keep_blank_values=True))]
    return dict(kept["fields"]) if kept and kept["form"] == form else {}


def answer_if_repeated() -> ResponseReturnValue | None:
    submitted = json.dumps([request.full_path, sorted(request.form.items(multi=True))])
    digest, deadline = hashlib.sha256(submitted.encode()).hexdigest(), time.monotonic() + LONGEST_WAIT
    while not _claim(digest):
        with database().connect() as db:
            answer = db.scalar(select(c.answer).where(c.digest == digest))
        if answer is None and time.monotonic() < deadline:
            time.sleep(0.1)
            continue
        # After a double click the browser shows only the second answer, so that one must say what happened.
        for level, text in answer["messages"] if answer else [("warn", OUTCOME_UNKNOWN)]:
            if (level, text) not in session.get("_flashes", ()):
                flash(text, level)
        return redirect(answer["location"] if answer else url_for("actions.history_page"), 303)
    g.form_digest = digest
    return None


def remember_answer(response: Response) -> Response:
    """A view redirects once it has acted. One that answers with a page has changed nothing, unless it crashed."""
    if not (digest := g.pop("form_digest", None)):
        return response
    answer: Json | None = None
    if response.location:
        answer = {"location": response.location, "messages": session.get("_flashes", [])}
    elif response.status_code >= 500:
        answer = {"location": url_for("actions.history_page"), "messages": [("warn", OUTCOME_UNKNOWN)]}
    change = update(webhook_forms).values(answer=cleaned(answer)) if answer else delete(webhook_forms)
    with suppress(*DATABASE_ERRORS), database().begin() as db:  # The form then stays claimed, which is the safe side.
        db.execute(change.where(c.digest == digest))
    return response


def _claim(digest: str) -> bool:
    """Return true for only one of the requests that submit this form."""
    with database().begin() as db:
        db.execute(delete(webhook_forms).where(c.at < func.now() - KEPT_FOR))
        return bool(db.scalar(insert(webhook_forms).values(digest=digest).on_conflict_do_nothing().returning(c.digest)))
