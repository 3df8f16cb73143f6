"""Makes every form of the dashboard act once, and only for the session that it was shown to.

A form's token is the session's CSRF token and a random part, so it names one showing of one form. A second request
with the same token and fields is a double click or a resubmission. It gets the first one's answer, and no view runs.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from urllib.parse import urlsplit

from flask import Response, flash, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf, validate_csrf
from wtforms import ValidationError

from receiver.admin import logins, sessions, submitted_forms
from receiver.database.engine import DATABASE_ERRORS

LONGEST_WAIT = 10  # A repeat waits this many seconds for the first request to be answered.
OUTCOME_UNKNOWN = "This form was sent before, so it was not sent again. History shows whether it took effect."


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


def answer_if_repeated() -> ResponseReturnValue | None:
    submitted = json.dumps([request.full_path, sorted(request.form.items(multi=True))])
    digest, deadline = hashlib.sha256(submitted.encode()).hexdigest(), time.monotonic() + LONGEST_WAIT
    while not submitted_forms.claim(digest):
        answer = submitted_forms.answer(digest)
        if answer is None and time.monotonic() < deadline:
            time.sleep(0.1)
            continue
        # After a double click the browser shows only the second answer, so that one must say what happened.
        for level, text in answer["messages"] if answer else [("warn", OUTCOME_UNKNOWN)]:
            if (level, text) not in session.get("_flashes", ()):
                flash(text, level)
        return redirect(answer["location"] if answer else url_for("history.index"), 303)
    g.form_digest = digest
    return None


def remember_answer(response: Response) -> Response:
    """A view redirects once it has acted. One that answers with a page has changed nothing, unless it crashed."""
    if digest := g.pop("form_digest", None):
        with suppress(*DATABASE_ERRORS):  # The form then stays claimed, which is the safe side.
            if response.location:
                submitted_forms.save_answer(
                    digest, {"location": response.location, "messages": session.get("_flashes", [])}
                )
            elif response.status_code >= 500:
                submitted_forms.save_answer(
                    digest, {"location": url_for("history.index"), "messages": [("warn", OUTCOME_UNKNOWN)]}
                )
            else:
                submitted_forms.release(digest)
    return response
