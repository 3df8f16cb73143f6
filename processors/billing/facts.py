"""Billing facts. Each is an event of the source `billing`, whose id is made from the fact, so it is stored once."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import select

from processors.billing.objects.record import Record, Row
from processors.billing.run import Run
from processors.billing.tables import billing_announced, upsert
from receiver import events, payloads, sources
from receiver.events import NewEvent
from receiver.outbox.messages import digest
from receiver.outbox.stage import stage_callback
from receiver.payloads import Json


@dataclass(frozen=True)
class Fact:
    type: str
    fields: Sequence[str]  # The fact's `data` has these fields of the record, and its `version`.
    # A change in one of these is announced. `items.price_id` means that field of each item. Fingerprints of them are
    # stored, so adding a name here would announce a change of every object.
    news: Sequence[str] = ()
    # These are news too. They are in the fingerprint only while they are set, so the stored fingerprints still match.
    later_news: Sequence[str] = ()


def tells(run: Run, record: Record) -> bool:
    """Say whether the run may cause a fact, a mail or an alert about this record."""
    return run.announces and record.ours


def announce(run: Run, fact: Fact, record: Record, *occasion: object, **more: object) -> bool:
    """Record the fact, once, and say whether it was new.

    `occasion` tells apart the facts of one type about one object, and `more` adds data.
    """
    data = pick(record, (*fact.fields, "version")) | more
    return tells(run, record) and store(run, fact.type, _id(fact, record, *occasion), data)


def store(run: Run, fact_type: str, fact_id: str, data: Json) -> bool:
    body = to_json({"type": fact_type, "timestamp": datetime.now(UTC), "data": data}).encode()
    refs = payloads.dumps(sorted(filter(None, {data["id"], data["account"], data.get("customer_id")})))
    stored = events.insert(run.db, [NewEvent(sources.FACTS, fact_id, fact_type, None, body, refs=refs, origin="fact")])
    if stored:
        stage_callback(run.db, fact_id, body)
        run.follow_ups.extend(stored)
    return bool(stored)


def was_announced(run: Run, fact: Fact, record: Record, *occasion: object) -> bool:
    c = events.c
    query = select(c.id).where(c.provider == sources.FACTS, c.id == _id(fact, record, *occasion))
    return run.db.scalar(query) is not None


def announce_state(run: Run, fact: Fact, record: Record, **more: object) -> None:
    """Announce that the record has reached this state. A state that comes round again gets the next free number."""
    state = fingerprint(fact, record)
    count = next(count for count in itertools.count(1) if not was_announced(run, fact, record, state, count))
    announce(run, fact, record, state, count, **more)


def announce_change(run: Run, fact: Fact, record: Record, **more: object) -> None:
    """Announce the record if it differs from what was last announced. A quiet sync leaves that for a later event."""
    if tells(run, record) and last_state(run, fact, record) != fingerprint(fact, record):
        remember(run, fact, record)
        announce_state(run, fact, record, **more)


def remember(run: Run, fact: Fact, record: Record, state: str | None = None) -> None:
    """Treat the record as known to the app, so that only a later change is announced."""
    row = {"subject": f"{fact.type} {record.id}", "fingerprint": state or fingerprint(fact, record), "times": {}}
    upsert(run.db, billing_announced, row | {"account": record.account})


def announced_account(run: Run, fact: Fact, record: Record, default: str | None) -> str | None:
    """Return the account that the app last heard of, which a quiet run may have changed since."""
    c = billing_announced.c
    last = run.db.execute(select(c.account, c.fingerprint).where(c.subject == f"{fact.type} {record.id}")).first()
    # Release 0.1.0 stored only the fingerprint, so a null may mean that there was no account or that it is unknown.
    is_known = last and last.fingerprint == fingerprint(fact, replace(record, account=last.account))
    return last.account if last and is_known else default


def forget_state(run: Run, fact: Fact, object_id: str) -> None:
    """Treat the object as one that the app has not been told of, so that it is not out of date either."""
    run.db.execute(billing_announced.delete().where(billing_announced.c.subject == f"{fact.type} {object_id}"))


def hide_change(run: Run, fact: Fact, before: Record, after: Record) -> None:
    """See that this change is never announced. Any earlier change that the app has yet to hear of still will be."""
    if last_state(run, fact, before) == fingerprint(fact, before):
        remember(run, fact, after)


def is_outdated(run: Run, fact: Fact, record: Record) -> bool:
    """Say whether the app has been told of this object, and the object has changed since."""
    return last_state(run, fact, record) not in (None, fingerprint(fact, record))


def record_state(run: Run, subject: str, state: str) -> int:
    """Store the subject's state, which is one of a few. Return 0 if that is no change, or how often it was reached.

    The caller must hold the object's lock.
    """
    c = billing_announced.c
    last, times = run.db.execute(select(c.fingerprint, c.times).where(c.subject == subject)).first() or ("", {})
    if state == last:
        return 0
    count: int = times.get(state, 0) + 1
    upsert(run.db, billing_announced, {"subject": subject, "fingerprint": state, "times": times | {state: count}})
    return count


def defer(run: Run, fact: Fact, record: Record) -> None:
    """Note that this fact is not true yet, and should be announced when it is."""
    if run.announces:
        remember(run, fact, record, "owed")


def is_deferred(run: Run, fact: Fact, record: Record) -> bool:
    return last_state(run, fact, record) is not None


def fingerprint(fact: Fact, record: Record) -> str:
    return short_digest(
        to_json(pick(record, [*fact.news, *(name for name in fact.later_news if getattr(record, name))]))
    )


def short_digest(text: str) -> str:
    return digest(text)[:12]


def last_state(run: Run, fact: Fact, record: Record) -> str | None:
    c = billing_announced.c
    state: str | None = run.db.scalar(select(c.fingerprint).where(c.subject == f"{fact.type} {record.id}"))
    return state


def pick(record: Row, names: Sequence[str]) -> Json:
    picked = {name: getattr(record, name) for name in names if "." not in name}
    for name in record.lists.keys() & {name.partition(".")[0] for name in names}:
        inner = [each.removeprefix(f"{name}.") for each in names if each.startswith(f"{name}.")]
        picked[name] = [{key: item[key] for key in inner or item} for item in map(asdict, getattr(record, name))]
    return picked


def to_json(value: Json) -> str:
    return json.dumps(value, sort_keys=True, default=iso)


def iso(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _id(fact: Fact, record: Record, *occasion: object) -> str:
    # Standard Webhooks forbids dots in an id.
    return "_".join(map(str, (fact.type.replace(".", "_"), record.id, *occasion)))
