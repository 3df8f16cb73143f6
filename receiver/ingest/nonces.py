"""A nonce is a signed value that may come with one thing only, while its signature is recent enough to be accepted.

Mailgun signs a token and not the event, so a token vouches for one body. Linear signs the body and not its id, so a
body has one id.
"""

from typing import NamedTuple

from sqlalchemy import Connection

from receiver.events import time_limit

# Each call also deletes a few expired rows, so the table stays small without a periodic task. What was signed before
# the mark may have been spent and forgotten, under a shorter tolerance.
SPEND = """
    DELETE FROM webhook_nonces WHERE (provider, nonce) IN (
        SELECT provider, nonce FROM webhook_nonces WHERE expires_at < now() LIMIT 10 FOR UPDATE SKIP LOCKED
    );
    INSERT INTO webhook_nonces AS first (provider, nonce, digest, expires_at)
    SELECT %(provider)s, %(value)s, %(comes_with)s, now() + make_interval(secs => %(seconds)s)
    WHERE NOT EXISTS (SELECT FROM webhook_marks WHERE name = 'nonces since' AND at > to_timestamp(%(signed_at)s))
    ON CONFLICT (provider, nonce) DO UPDATE SET digest = first.digest
    RETURNING digest
"""


class Nonce(NamedTuple):
    provider: str
    value: str
    comes_with: bytes  # This is a digest of the body, or with `names_the_event` the event's id.
    seconds: float  # Its signature may be accepted for this long yet.
    signed_at: float | None
    names_the_event: bool = False


def spend(db: Connection, nonce: Nonce, timeout: float | None) -> bytes | None:
    """Return what the nonce first came with, or None if it is too old to tell."""
    first = db.exec_driver_sql(time_limit(timeout) + SPEND, nonce._asdict()).scalar()
    return None if first is None else bytes(first)
