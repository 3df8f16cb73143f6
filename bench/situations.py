"""What is measured of the service alone. Each function yields lines of the table."""

import statistics
import time
from collections.abc import Iterator
from itertools import pairwise

import psutil

from bench import load
from bench.contenders import OURS, drain, ingest, running
from bench.rig import Rig, rig
from receiver_dev.deployment import Deployment
from receiver_dev.waiting import until

Line = tuple[str, str]
STRIPE_LATENCY = 0.2
DUE = """
    INSERT INTO webhook_events (provider, id, event_type, payload, raw_body, refs, due_at)
    SELECT 'stripe', 'evt_' || gen_random_uuid(), 'benchmark.ran', %s::jsonb, %s, jsonb_build_array('sub_' || n), now()
    FROM generate_series(1, %s) n
"""
KEYED = """
    INSERT INTO webhook_events (provider, id, event_type, payload, due_at)
    SELECT 'payments', n, 'keyed', jsonb_build_object('line', {line}, 'takes', 0, 'fails_once', false), now()
    FROM generate_series(1, %s) n
"""
STORED = """
    INSERT INTO webhook_events (provider, id, event_type, payload, raw_body, refs, received_at, processed_at, attempts)
    SELECT provider, 'evt_' || md5(n::text), event_type, payload, raw_body, jsonb_build_array('sub_' || n / 10),
           at, at, 1
    FROM (SELECT provider, event_type, payload, raw_body FROM webhook_events LIMIT 1) one,
         generate_series(1, %s) n, LATERAL (SELECT now() - interval '30 days' + n * interval '2 seconds') t (at)
"""


def store_due(parts: Rig, count: int) -> None:
    """Store a backlog of deliveries for which RQ has no jobs."""
    body = load.sample_event(parts.stripe)
    parts.service.sql(DUE, body.decode(), body, count)


def long_backlog(rounds: int = 3) -> Iterator[Line]:
    with rig() as short, rig() as long:
        store_due(long, 100_000 + 3000 * rounds)
        ratios = []
        for _ in range(rounds):
            store_due(short, 1000)
            ratios.append(drain(long.service, most=1000) / drain(short.service))
    yield "Drain with 100,000 events due", f"{statistics.median(ratios):.2f} times that with 1,000"


def slow_stripe() -> Iterator[Line]:
    with rig(STRIPE_READS_PER_SECOND="1000") as parts:
        parts.stripe.latency = STRIPE_LATENCY
        rates = []
        for dynos in (1, 2):
            _announce_changes(parts, subscriptions=100 * dynos, times=1)
            parts.stripe.reads.clear()
            rates.append(drain(parts.service, dynos))
            if dynos == 1:
                in_flight = rates[0] * len(parts.stripe.reads) / 100 * STRIPE_LATENCY
                yield "Stripe answers in 200 ms: one worker dyno", f"{rates[0]:.1f} events/s, {in_flight:.1f} in flight"
        yield "Stripe answers in 200 ms: two worker dynos", f"{rates[1]:.1f} events/s, {rates[1] / rates[0]:.2f} times"
        _announce_changes(parts, subscriptions=1, times=100)
        parts.stripe.reads.clear()
        drain(parts.service)
        yield "A backlog of 100 events about one subscription", f"{len(parts.stripe.reads)} reads"


def _announce_changes(parts: Rig, subscriptions: int, times: int) -> None:
    with running(parts.service, "web"):
        for number in range(subscriptions):
            subscription = parts.stripe.subscription(f"user_{number}").subscription
            for _ in range(times):
                event = parts.stripe.event("customer.subscription.updated", subscription)
                parts.service.accept(parts.service.sender.sign("stripe", event))


def latency() -> Iterator[Line]:
    with rig() as parts, running(parts.service, "web"), running(parts.service, "worker"):
        service = parts.service
        load.post(service.port, load.sample_event(parts.stripe), most=10_000)
        service.settled(300)
        yield "From storing to `processed_at`, when idle", _waits(service, 30)
        service.flask("reprocess", "--source", "stripe", "--force")
        until(lambda: service.count("effects") > 10_100, "the bulk is under way")
        waits = _waits(service, 10)
        yield (
            f"The same, with {service.count('webhook_events WHERE due_at IS NOT NULL'):,} of a `reprocess` left",
            waits,
        )


def _waits(service: Deployment, count: int) -> str:
    rows = [service.processed(service.deliver("stripe", "benchmark.ran")) for _ in range(count)]
    waits = [(row["processed_at"] - row["received_at"]).total_seconds() * 1000 for row in rows]
    return f"median {statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms"


def memory(seconds: float = 120) -> Iterator[Line]:
    with rig() as parts:
        service, sample = parts.service, load.sample_event(parts.stripe)
        service.start("web", "worker")
        end, sizes = time.monotonic() + seconds, []
        while time.monotonic() < end:
            load.post(service.port, sample, most=5000)
            service.settled(300)
            sizes.append({dyno: _megabytes(service, dyno) for dyno in ("web", "worker")})
        for dyno, first in sizes[0].items():
            after = f"{first} MB after 5,000 events, {sizes[-1][dyno]} MB after {5000 * len(sizes):,}"
            yield f"Memory (PSS) of a {dyno} dyno", after


def _megabytes(service: Deployment, dyno: str) -> int:
    leader = psutil.Process(service.dynos[dyno].pid)
    return sum(process.memory_full_info().pss for process in (leader, *leader.children())) // 10**6


def large_table(stored: int = 1_000_000, rounds: int = 3) -> Iterator[Line]:
    with rig() as empty, rig() as full:
        _rates(empty), _rates(full)
        full.service.sql(STORED, stored)
        for parts in (empty, full):
            parts.service.sql("VACUUM ANALYZE")  # Autovacuum would have done this by now.
            parts.service.sql("CHECKPOINT")
        pairs = [(_rates(full), _rates(empty)) for _ in range(rounds)]
    for place, what in enumerate(("Ingest", "Drain")):
        ratio = statistics.median(large[place] / small[place] for large, small in pairs)
        yield f"{what} with {stored:,} events stored", f"{ratio:.2f} times that of a new database"


def _rates(parts: Rig) -> tuple[float, float]:
    return ingest(parts, OURS, seconds=4).rate, drain(parts.service)


def keys(rounds: int = 3) -> Iterator[Line]:
    def rate(count: int, line: str) -> float:
        with rig() as parts:
            parts.service.sql(KEYED.format(line=line), count)
            return drain(parts.service)

    ratios = [rate(10_000, "1") / rate(1000, "1") for _ in range(rounds)]
    yield "Drain of a line of 10,000 on one key", f"{statistics.median(ratios):.2f} times that of a line of 1,000"
    with rig() as parts:
        parts.service.sql(KEYED.format(line="1"), 1000)
        drain(parts.service)
        ends = [row["processed_at"] for row in parts.service.sql("SELECT * FROM webhook_events ORDER BY number")]
    gaps = [(later - earlier).total_seconds() * 1000 for earlier, later in pairwise(ends)]
    yield "From the end of one event of a line to the end of the next", f"median {statistics.median(gaps):.1f} ms"
    ratios = [rate(3000, "n") / rate(3000, "NULL") for _ in range(rounds)]
    yield "Drain with a key for each event", f"{statistics.median(ratios):.2f} times that with a key of `None`"
