"""The dashboard's cookie. Its key comes from Postgres, so every dyno has the same one and nobody has to set it."""

import hmac
import secrets
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Request, g, request, session
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from itsdangerous import BadData, URLSafeTimedSerializer

from receiver import settings
from receiver.admin import logins
from receiver.admin.logins import LIFETIME
from receiver.database.engine import DATABASE_ERRORS
from receiver.settings import Person

PREFIX = "/admin"
COOKIE = "webhook_receiver_admin"


class Sessions(SecureCookieSessionInterface):
    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        """Flask calls this for every request, deliveries too, so it reads nothing. `load` fills the session."""
        return self.session_class() if request.path.startswith(PREFIX) else None

    def get_signing_serializer(self, app: Flask) -> URLSafeTimedSerializer:
        return _serializer(g.session_key)

    def get_cookie_name(self, app: Flask) -> str:
        return COOKIE

    def get_cookie_path(self, app: Flask) -> str:
        return PREFIX

    def get_cookie_samesite(self, app: Flask) -> str:
        return "Lax"  # With Strict, a link in an alert would open the login page.

    def get_cookie_secure(self, app: Flask) -> bool:
        # We can believe this header from anyone: whoever forges it only restricts their own cookie to HTTPS.
        forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip().lower()
        public = urlsplit(settings.current().public_url)
        return request.is_secure or forwarded == "https" or (public.scheme, public.netloc) == ("https", request.host)


def load() -> None:
    """Fill the session from the cookie. Its first read fails within four seconds if Postgres hangs."""
    key = logins.signing_key()
    try:
        stored = _serializer(key).loads(request.cookies.get(COOKIE, ""), max_age=LIFETIME)
    except BadData:
        stored = {}
    g.session_key = key
    if "id" in stored and not _is_valid(stored):
        stored = {}
    g.person = stored.get("name")
    session.update(stored)
    session.modified = False


def signed_in() -> bool:
    return bool(session.get("until", 0) > time.time())


def may_act() -> bool:
    return signed_in() and settings.current().people[session["name"]].may_act


def begin(person: Person) -> None:
    session.clear()
    session.update(id=secrets.token_urlsafe(16), until=int(time.time()) + LIFETIME)
    session.update(name=person.name, proof=_proof(person))
    g.person = person.name


def end() -> bool:
    """Return false if only this browser is logged out, and a copy of its cookie would still work."""
    session_id = session["id"]
    session.clear()
    try:
        logins.end(session_id)
    except DATABASE_ERRORS:
        return False
    return True


def _is_valid(stored: Mapping[str, Any]) -> bool:
    """A session ends when its person logs out, is removed or gets another password."""
    person = settings.current().people.get(stored.get("name", ""))
    return person is not None and stored.get("proof") == _proof(person) and not logins.has_ended(stored["id"])


def _proof(person: Person) -> str:
    return hmac.new(g.session_key.encode(), person.password.encode(errors="surrogateescape"), "sha256").hexdigest()


def _serializer(key: str) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(key, salt=COOKIE, serializer=Sessions.serializer)
