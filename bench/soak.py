"""Sends events as a provider does while every part fails at random, then counts what was lost, doubled or is wrong."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import psutil
import psycopg2
import requests

from bench.rig import Rig, rig
from bench.story import Planned, Story
from receiver_dev.deployment import Deployment

SENDERS = 8
KILLED = ("web", "worker.1", "worker.2", "a worker's child", "Redis", "Postgres")
FAULTS = (*KILLED, "Stripe's 503s", "Stripe's 429s", "a read-only spell")
STALLED_AFTER = 60  # In this many seconds without progress, every lease, retry and wait has come round.
SETTINGS = {"ATTEMPT_TIMEOUT": "5", "RETRY_INTERVALS": "1", "SWEEP_INTERVAL": "1", "STRIPE_READS_PER_SECOND": "200"}


class Deliveries:
    """Hands the story's events to the senders. One in ten comes twice: half of those at once, and half later."""

    def __init__(self, story: Story, count: int) -> None:
        self.new, self.lock = 0, threading.Lock()
        self._all = self._with_duplicates(story, count)

    def take(self) -> Planned | None:
        with self.lock:
            return next(self._all, None)

    def _with_duplicates(self, story: Story, count: int) -> Iterator[Planned]:
        recent: deque[Planned] = deque(maxlen=1000)
        for event in story.events():
            self.new += 1
            recent.append(event)
            yield event
            if story.chance.random() < 0.1:
                yield story.chance.choice([event, story.chance.choice(recent)])
            if self.new >= count and event.source != "stripe":  # A run of renewals is never cut short.
                return


def send(service: Deployment, deliveries: Deliveries, ended: threading.Event) -> None:
    """Send each event until it is acknowledged. GitHub's is never sent again once a web process has answered it."""
    while event := deliveries.take():
        while not ended.is_set():
            with contextlib.suppress(requests.RequestException):
                reply = service.send(event.source, event.body, event.body["id"], "push")
                if event.source == "github" or reply.text == '{"accepted": true}':
                    break
            time.sleep(0.2)


def strike(parts: Rig, fault: str, chance: random.Random) -> None:
    away = chance.uniform(0, 1)
    if fault in parts.service.dynos:
        parts.service.kill(fault)
        time.sleep(away)
        parts.service.start(fault)
    elif fault in ("Redis", "Postgres"):
        server = parts.redis if fault == "Redis" else parts.postgres
        server.kill()
        time.sleep(away)
        server.start()
    elif fault.startswith("Stripe"):  # This outlasts the call, so that other faults happen during it.
        parts.stripe.outage = 429 if "429" in fault else 503
        threading.Timer(1 + 5 * away, setattr, (parts.stripe, "outage", None)).start()
    elif fault == "a read-only spell":
        make_read_only(parts, 2 * away)
    else:
        leaders = [psutil.Process(parts.service.dynos[name].pid) for name in ("worker.1", "worker.2")]
        if children := [child.pid for leader in leaders for child in leader.children()]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(children[int(away * len(children))], signal.SIGKILL)


def make_read_only(parts: Rig, seconds: float) -> None:
    with contextlib.closing(psycopg2.connect(parts.postgres.url())) as connection:
        connection.autocommit = True
        admin, name = connection.cursor(), connection.info.dbname
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ~ '^webhook'")
        time.sleep(seconds)
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")


def wait_until_quiet(service: Deployment) -> None:
    time.sleep(3)  # A web process looks at its spool every two seconds.
    left, since = None, time.monotonic()
    while left != 0 and time.monotonic() < since + STALLED_AFTER:
        time.sleep(1)
        if (now := service.count("webhook_events WHERE due_at IS NOT NULL")) != left:
            left, since = now, time.monotonic()


@click.command(help=__doc__)
@click.option("--events", default=20_000, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Chooses the events, and the order of the faults.")
@click.option("--pause", default=1.5, show_default=True, help="The mean number of seconds between two faults.")
@click.option("--no-sweep", is_flag=True, help="Turn the sweep off. The soak should then fail.")
def main(events: int, seed: int, pause: float, no_sweep: bool) -> None:
    chance, faults, ended = random.Random(seed), Counter[str](), threading.Event()
    processors = "bench.work,bench.no_sweep" if no_sweep else "bench.work"
    with rig(PROCESSORS=processors, **SETTINGS) as parts, ThreadPoolExecutor(SENDERS) as pool:
        service, story = parts.service, Story(parts.stripe, random.Random(seed))
        deliveries = Deliveries(story, events)
        service.start("web", "worker.1", "worker.2")
        senders = [pool.submit(send, service, deliveries, ended) for _ in range(SENDERS)]
        try:
            while not all(sender.done() for sender in senders):
                time.sleep(pause * chance.uniform(1 / 3, 5 / 3))
                # The faults come in shuffled rounds, so that no seed spares a part.
                fault = chance.choice([each for each in FAULTS if faults[each] == min(faults[f] for f in FAULTS)])
                click.echo(f"{deliveries.new} of {events} sent; next: {fault}", err=True)
                strike(parts, fault, chance)
                faults[fault] += 1
        finally:
            ended.set()
        for sender in senders:
            sender.result()
        wait_until_quiet(service)
        out_of_order = story.out_of_order(service)
        lost, doubled = story.lost_and_doubled(service)
        unprocessed, differences = (
            service.count("webhook_events WHERE processed_at IS NULL"),
            story.differences(service),
        )
    click.echo("\n".join([*differences[:20], f"faults: {', '.join(f'{each} {faults[each]}' for each in FAULTS)}"]))
    click.echo(f"orders={len(story.orders)} subscriptions={len(story.subscriptions)} invoices={len(story.invoices)}")
    counts = {"unprocessed": unprocessed, "lost": lost, "doubled": doubled, "differing": len(differences)}
    counts["out_of_order"] = out_of_order
    click.echo(f"acknowledged={deliveries.new} " + " ".join(f"{name}={count}" for name, count in counts.items()))
    if any(counts.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
