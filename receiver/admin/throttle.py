"""Limits guesses at a password.

Each web process counts for itself, so the limit holds, and the person on call gets in, whichever store is down.
"""

import functools
import ipaddress
import math
import threading
import time

from flask import request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from werkzeug.middleware.proxy_fix import ProxyFix

from receiver import settings

LIMIT = RateLimitItemPerMinute(10, 5)
BUCKETS = 4096  # Clients share this many counters, so that strangers cannot fill the memory.
_one_at_a_time = threading.Lock()


def client_address() -> str:
    """Only the dashboard asks for this, so ProxyFix reads a copy here, and deliveries do not pay for it."""
    environ = dict(request.environ)
    ProxyFix(lambda *_: [], x_for=settings.current().trusted_proxies, x_proto=0)(environ, lambda *_: print)
    return str(environ.get("REMOTE_ADDR", ""))[:64]


def take_guess(is_right: bool) -> int:
    """Count a wrong guess. Return 0, or the seconds for which no guess may be answered, not even a right one."""
    with _one_at_a_time:  # Parallel guesses then gain nothing.
        is_allowed = (_limiter().test if is_right else _limiter().hit)(LIMIT, _bucket())
    if is_allowed:
        return 0
    return max(math.ceil(_limiter().get_window_stats(LIMIT, _bucket()).reset_time - time.time()), 1)


@functools.cache
def _limiter() -> MovingWindowRateLimiter:
    return MovingWindowRateLimiter(MemoryStorage())


def _bucket() -> str:
    return str(hash(_network(client_address())) % BUCKETS)


def _network(address: str) -> str:
    """Drop what one client can vary: the port that some proxies add, and the second half of an IPv6 address."""
    host = address[1:].partition("]")[0] if address.startswith("[") else address
    try:
        parsed = ipaddress.IPv6Address(host)
    except ValueError:
        return host.partition(":")[0]
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())
