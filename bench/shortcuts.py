"""Measures what each shortcut in the code gains. One that gains less than a tenth is not worth its lines."""

import statistics
from collections import Counter
from collections.abc import Iterator

from bench.contenders import drain
from bench.rig import rig
from bench.situations import Line, store_due

VARIANTS = ("nothing", "on_driver", "autocommitting")  # Each names what the workers do without.
SLOT = 0.25  # The variants take turns of this many seconds, so that a slow spell of the machine falls on all alike.


def statements(events: int = 8000) -> Iterator[Line]:
    for round_trip, where in ((0, "on loopback"), (0.001, "with 1 ms added to each round trip")):
        with rig(PROCESSORS="bench.work,bench.without", BENCH_ROUND_TRIP=str(round_trip)) as parts:
            store_due(parts, events)
            drain(parts.service)
            rows = parts.service.sql("SELECT date_part('epoch', processed_at) AS at FROM webhook_events")
        slots = Counter(int(row["at"] / SLOT) for row in rows)
        starts = [slot for slot in range(min(slots) + 3, max(slots) - 3) if slot % len(VARIANTS) == 0]
        for offset, name in enumerate(VARIANTS[1:], 1):
            gain = statistics.median(slots[start] / max(slots[start + offset], 1) for start in starts)
            yield f"Drain with `{name}`, {where}", f"{gain:.2f} times that without, over {len(starts)} rounds"
