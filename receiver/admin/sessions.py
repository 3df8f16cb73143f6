"""The dashboard's cookie. Its key comes from Postgres, so every dyno has the same one and nobody has to set it."""

import secrets
import time
from urllib.parse import urlsplit

from flask import Flask, Request, g, request, session
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from itsdangerous import BadData, URLSafeTimedSerializer

from receiver import settings
from receiver.admin import logins
from receiver.admin.logins import LIFETIME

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
    if "id" in stored and logins.has_ended(stored["id"]):
        stored = {}
    g.session_key = key
    session.update(stored)
    session.modified = False


def signed_in() -> bool:
    return bool(session.get("until", 0) > time.time())


def begin() -> None:
    session.clear()
    session.update(id=secrets.token_urlsafe(16), until=int(time.time()) + LIFETIME)


def end() -> bool:
    """Return false if only this browser is logged out, and a copy of its cookie would still work."""
    ended = not signed_in() or logins.end(session["id"])
    session.clear()
    return ended


def _serializer(key: str) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(key, salt=COOKIE, serializer=Sessions.serializer)
