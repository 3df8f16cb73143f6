"""Measures the service beside plain Flask and RQ and beside dj-stripe. Run nothing else meanwhile."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator

import click
import redis

from bench import contenders, shortcuts, situations, storage
from bench.contenders import OURS, PLAIN, PLAIN_TUNED, drain, ingest
from bench.load import Load
from bench.rig import rig
from bench.situations import Line

ROUNDS = 3


def ingest_rates() -> Iterator[Line]:
    results: defaultdict[str, list[Load]] = defaultdict(list)
    with rig() as parts:
        dj_stripe = contenders.dj_stripe(parts.service)
        parts.service.sql(contenders.PLAIN_TABLE)
        for _ in range(ROUNDS):  # They take turns, so that a slow minute of the machine's falls on all alike.
            for web in (OURS, PLAIN, PLAIN_TUNED, dj_stripe):
                results[web.name].append(ingest(parts, web, seconds=5))
    rates = {name: [each.rate for each in loads] for name, loads in results.items()}
    for name, figure in _compared(rates):
        yield f"Ingest: {name}", f"{figure}, p99 {statistics.median(each.p99_ms for each in results[name]):.0f} ms"


def drain_rates() -> Iterator[Line]:
    rates: defaultdict[str, list[float]] = defaultdict(list)
    with rig() as parts, redis.Redis.from_url(parts.redis.url()) as queue:
        parts.service.sql(contenders.PLAIN_TABLE)
        for _ in range(ROUNDS):
            ingest(parts, OURS, seconds=4)
            rates[OURS.name].append(drain(parts.service))
            for count, name in ((1, "Flask and RQ, one `SimpleWorker`"), (4, "Flask and RQ, four of them")):
                queue.flushall()
                ingest(parts, PLAIN, seconds=3)
                rates[name].append(drain(parts.service, count, plain=True))
    for name, figure in _compared(rates):
        yield f"Drain: {name}", figure


def _compared(rates: dict[str, list[float]]) -> Iterator[Line]:
    """Medians over the rounds: of each rate, and of ours divided by it."""
    for name, theirs in rates.items():
        ratio = statistics.median(ours / other for ours, other in zip(rates[OURS.name], theirs, strict=True))
        yield (
            name,
            f"{statistics.median(theirs):,.0f} events/s" + ("" if name == OURS.name else f" (ours: {ratio:.1f} times)"),
        )


PARTS: dict[str, Callable[[], Iterator[Line]]] = {
    "ingest": ingest_rates,
    "drain": drain_rates,
    "slow-stripe": situations.slow_stripe,
    "latency": situations.latency,
    "memory": situations.memory,
    "large-table": situations.large_table,
    "long-backlog": situations.long_backlog,
    "storage": storage.per_renewal,
    "statements": shortcuts.statements,
    "keys": situations.keys,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    click.echo("| Measured | Result |\n|---|---|")
    for part in parts or PARTS:
        for what, result in PARTS[part]():
            click.echo(f"| {what} | {result} |")


if __name__ == "__main__":
    main()
