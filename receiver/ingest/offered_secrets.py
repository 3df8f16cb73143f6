"""Keeps, for an hour, the secrets that a source's handshakes have delivered, until the owner comes for them.

Anyone can send such a handshake, so only the latest few are kept, and in Redis.
"""

from typing import cast

from receiver.database.engine import redis

KEY = "webhook-receiver:offered:{}"
KEPT = 5
SECONDS = 3600


def add(source: str, secret: str) -> None:
    key = KEY.format(source)
    with redis().pipeline() as pipeline:
        pipeline.lrem(key, 0, secret)
        pipeline.lpush(key, secret)
        pipeline.ltrim(key, 0, KEPT - 1)
        pipeline.expire(key, SECONDS)
        pipeline.execute()


def newest(source: str) -> list[str]:
    return [secret.decode() for secret in cast(list[bytes], redis().lrange(KEY.format(source), 0, -1))]
