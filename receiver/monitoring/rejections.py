"""Counts rejected requests. They are kept in Redis, because a stranger must not be able to write to Postgres."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import cast

from receiver.database.engine import redis

TOTAL = "webhook-receiver:rejections"
LAST_OF_SOURCE, LAST_OF_PATH = f"{TOTAL}:last", f"{TOTAL}:paths"
HOURS_KEPT = 25
MOST_PATHS = 50  # A stranger can make up any number of paths, so only the latest are kept.
Counts = Counter[tuple[str, str]]  # The keys are (source, reason). Both come from short lists, never from a sender.


def add(counts: Counts, last: Mapping[str, float]) -> None:
    """`last` has the time of the last rejection for each source, and for each path that leads to no source."""
    hour = _hour_key(0)
    with redis().pipeline() as pipeline:
        for (source, reason), count in counts.items():
            for key in (TOTAL, hour):
                pipeline.hincrby(key, f"{source} {reason}", count)
        for name, at in last.items():
            pipeline.zadd(LAST_OF_PATH if name.startswith("/") else LAST_OF_SOURCE, {name: at})
        pipeline.zremrangebyrank(LAST_OF_PATH, 0, -MOST_PATHS - 1)
        for key in (hour, LAST_OF_PATH):
            pipeline.expire(key, HOURS_KEPT * 3600)
        pipeline.execute()


def recent(hours: int) -> Counts:
    """Count the rejections of the current clock hour and of the `hours - 1` before it."""
    return _read([_hour_key(ago) for ago in range(hours)])


def last_times(key: str, hours: int) -> dict[str, datetime]:
    """Say when each source or path of the last `hours` was last rejected, the latest first."""
    found = redis().zrevrangebyscore(key, "+inf", time.time() - hours * 3600, withscores=True)
    return {name.decode(): datetime.fromtimestamp(at, UTC) for name, at in cast(list[tuple[bytes, float]], found)}


def total() -> Counts:
    """Count the rejections since Redis last lost its data."""
    return _read([TOTAL])


def _hour_key(ago: int) -> str:
    return f"{TOTAL}:{int(time.time() // 3600) - ago}"


def _read(keys: list[str]) -> Counts:
    with redis().pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.hgetall(key)
        hashes = cast(list[dict[bytes, bytes]], pipeline.execute())
    counts: Counts = Counter()
    for fields in hashes:
        for name, count in fields.items():
            source, reason = name.decode().split()
            counts[source, reason] += int(count)
    return counts
