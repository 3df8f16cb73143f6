"""What a renewal adds to the database, before and after pruning."""

from collections import Counter
from collections.abc import Iterator

from bench.renewal_day import TYPES
from bench.rig import Rig, rig
from bench.situations import Line
from receiver.payloads import Json

SIZES = "SELECT relname, pg_total_relation_size(relid) AS bytes FROM pg_stat_user_tables"
AGE = "UPDATE webhook_events SET received_at = received_at - interval '2d', processed_at = processed_at - interval '2d'"


def per_renewal(count: int = 200) -> Iterator[Line]:
    with rig(STRIPE_READS_PER_SECOND="1000") as parts:
        price = parts.stripe.price(900, recurring=True)
        plans = [parts.stripe.subscription(f"user_{number}", prices=[price]) for number in range(count)]
        parts.service.start("web")
        sizes = []
        for _ in range(2):  # The first renewal also stores the subscription and its customer, so it is not counted.
            _work(parts, [event for plan in plans for event in parts.stripe.renew(plan, only=TYPES)])
            sizes.append(_sizes(parts))
            parts.service.sql(AGE)
            parts.service.flask("prune", "--older-than", "1")
            sizes.append(_sizes(parts))
    for when, size in (("as stored", sizes[2]), ("once pruned", sizes[3])):
        grown = (size - sizes[1]).most_common()
        yield f"A renewal, {when}", ", ".join(f"{table} {added / count / 1000:.1f} KB" for table, added in grown)


def _work(parts: Rig, events: list[Json]) -> None:
    for event in events:
        parts.service.accept(parts.service.sender.sign("stripe", event))
    parts.service.start("worker")
    parts.service.settled(300)
    parts.service.stop("worker")


def _sizes(parts: Rig) -> Counter[str]:
    parts.service.sql("VACUUM FULL")
    return Counter({row["relname"]: row["bytes"] for row in parts.service.sql(SIZES)})
