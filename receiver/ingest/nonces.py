"""Where a provider signs a random token and not the event, this lets each token vouch for one body only."""

from typing import NamedTuple

from sqlalchemy import Connection

from receiver.events import time_limit

# Each call also deletes a few expired rows, so the table stays small without a periodic task.
SPEND = """
    DELETE FROM webhook_nonces WHERE (provider, nonce) IN (
        SELECT provider, nonce FROM webhook_nonces WHERE expires_at < now() LIMIT 10 FOR UPDATE SKIP LOCKED
    );
    INSERT INTO webhook_nonces AS first (provider, nonce, digest, expires_at)
    VALUES (%s, %s, %s, now() + make_interval(secs => %s))
    ON CONFLICT (provider, nonce) DO UPDATE SET digest = first.digest
    RETURNING digest
"""


class Nonce(NamedTuple):
    provider: str
    value: str
    digest: bytes  # the SHA-256 of the body that came with it
    seconds: float  # for how long its signature may still be accepted


def spend(db: Connection, nonce: Nonce, timeout: float | None) -> bool:
    """Return False if the nonce has already come with another body."""
    return bytes(db.exec_driver_sql(time_limit(timeout) + SPEND, tuple(nonce)).scalar_one()) == nonce.digest
