"""Limits guesses at the password, across all web processes."""

import hmac
import ipaddress
import math
import threading
import time
from contextlib import suppress

from flask import g, request

from receiver import settings
from receiver.database import timestamps
from receiver.database.engine import DATABASE_ERRORS, database

GUESSES = 10
PAUSE = 300  # After too many guesses, a client waits this many seconds from the last one that we checked.
# While Postgres cannot be written to, each process counts for itself: a bucket's guesses, and the time of the last.
_counted_here: dict[str, tuple[int, float]] = {}
_lock = threading.Lock()


def client_address() -> str:
    """Each trusted proxy appends one entry to X-Forwarded-For. Earlier entries come from the client, and may lie."""
    hops = settings.current().trusted_proxies
    forwarded = request.headers.get("X-Forwarded-For", "").split(",")
    trusted = forwarded[-hops].strip()[:64] if 0 < hops <= len(forwarded) else ""
    return trusted or request.remote_addr or ""


def take_guess() -> int:
    """Return the seconds to wait, or 0. A guess is counted before it is checked, so parallel ones gain nothing."""
    try:
        with database().begin() as db:
            guesses = timestamps.get(db, _bucket())
            if guesses and guesses.times >= GUESSES and guesses.age < PAUSE:
                return math.ceil(PAUSE - float(guesses.age))
            return PAUSE if timestamps.count_in_a_row(db, _bucket(), PAUSE) > GUESSES else 0
    except DATABASE_ERRORS:
        return _take_guess_here()


def _take_guess_here() -> int:
    with _lock:
        guesses, last = _counted_here.get(_bucket(), (0, -math.inf))
        wait = last + PAUSE - time.monotonic()
        if wait > 0 and guesses >= GUESSES:
            return math.ceil(wait)
        _counted_here[_bucket()] = (guesses + 1 if wait > 0 else 1, time.monotonic())
        return 0


def forgive() -> None:
    _counted_here.pop(_bucket(), None)
    with suppress(*DATABASE_ERRORS), database().begin() as db:
        timestamps.clear(db, _bucket())


def _bucket() -> str:
    """Clients share 256 counters, so strangers cannot fill Postgres. A keyed hash hides which is the owner's."""
    return f"login {hmac.digest(g.session_key.encode(), _network(client_address()).encode(), 'sha256')[0]}"


def _network(address: str) -> str:
    """Drop what one client can vary: the port that some proxies add, and the second half of an IPv6 address."""
    host = address[1:].partition("]")[0] if address.startswith("[") else address
    try:
        parsed = ipaddress.IPv6Address(host)
    except ValueError:
        return host.partition(":")[0]
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())
