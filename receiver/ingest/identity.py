"""Stores deliveries so that two events with one id are told apart, and a repeat of either is a duplicate.

An ordinary delivery costs one insert. Bodies are compared only when an id is known already, and by Postgres, so the
web process never reads a stored body back.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, TextClause, text

from receiver import events, settings
from receiver.events import EventId, NewEvent
from receiver.events.search import HELD_KIND
from receiver.ingest import nonces

HELD_ERROR = "Held: an earlier event has this id and another body. Run this one or discard it."


class Arrival(NamedTuple):
    event: NewEvent
    on_conflict: str  # `duplicate`, `new` or `hold`
    retry_fields: Sequence[str] = ()
    nonce: nonces.Nonce | None = None


class Stored(NamedTuple):
    key: EventId
    new: bool
    held: bool = False
    forged: bool = False  # Its nonce had already come with another body, so it was not stored.


def _digest(payload: str, raw_body: str, retry_fields: str) -> str:
    """SQL for a hash that two bodies share if they are equal as JSON, apart from their retry fields.

    Pruned rows and later events' ids hold this hash, so the expression must never change its result.
    """
    # JSONB's text has one key order and one spacing. It keeps the zeros of 1.50, which the replacement drops outside
    # strings. Where the payload could not hold all of the body (see payloads.py), the bytes are hashed instead.
    return rf"""(
        SELECT sha256(CASE
            WHEN {raw_body} IS NOT NULL AND (
                {payload} = '{{}}' AND btrim({raw_body}, '\x7b7d20090d0a') <> ''
                OR strpos(written, chr(65533)) > 0
                OR {payload} @? 'strict $.**{{200}}'
            ) THEN {raw_body}
            WHEN written !~ '\.\d*0[],}}]' THEN convert_to(written, 'UTF8')
            ELSE convert_to(regexp_replace(written, '("(?:[^"\\]|\\.)*")|(\.\d*[1-9])0*|\.0+', '\1\2', 'g'), 'UTF8')
        END)
        FROM (SELECT ({payload} - ARRAY(SELECT jsonb_array_elements_text({retry_fields})))::text OFFSET 0) _ (written)
    )"""


# A row that was pruned without a digest gives NULL in the comparison, so its id counts as a duplicate.
INSERT_DIFFERENT = f"""
    WITH arrived AS MATERIALIZED (
        SELECT number, new.provider, new.id, type, new.raw_body, new.headers, new.refs, hold, retry_fields::jsonb,
               coalesce(new.payload, convert_from(new.raw_body, 'UTF8'))::jsonb AS payload,
               old.payload AS old_payload, old.raw_body AS old_body, old.pruned_at, old.digest AS old_digest
        FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::bytea[], %s::text[], %s::text[], %s::bool[],
                    %s::text[]) WITH ORDINALITY
             AS new (provider, id, type, payload, raw_body, headers, refs, hold, retry_fields, number),
             LATERAL (SELECT * FROM webhook_events WHERE id = new.id AND provider = new.provider OFFSET 0) old
        WHERE old.raw_body IS DISTINCT FROM new.raw_body
    ), digested AS MATERIALIZED (
        SELECT *, {_digest("payload", "raw_body", "retry_fields")} AS digest FROM arrived
    ), different AS MATERIALIZED (
        SELECT *, id || ':' || left(encode(digest, 'hex'), 16) AS own_id FROM digested
        WHERE digest <> CASE WHEN pruned_at IS NULL AND old_digest IS NULL
                             THEN {_digest("old_payload", "old_body", "retry_fields")}
                             ELSE old_digest END
    ), inserted AS (
        INSERT INTO webhook_events (provider, id, event_type, payload, raw_body, headers, refs, due_at, error_kind,
                                    last_error)
        SELECT provider, own_id, type, payload, raw_body, headers::jsonb, refs::jsonb,
               CASE WHEN NOT hold THEN now() END, CASE WHEN hold THEN '{HELD_KIND}' END,
               CASE WHEN hold THEN '{HELD_ERROR}' END
        FROM different
        WHERE (SELECT 1 FROM webhook_events old WHERE old.id = own_id AND old.provider = different.provider) IS NULL
        ORDER BY provider, own_id, number
        ON CONFLICT DO NOTHING
        RETURNING provider, id
    )
    SELECT number - 1, own_id,
           (provider, own_id) IN (SELECT * FROM inserted)
           AND number = min(number) OVER (PARTITION BY provider, own_id)
    FROM different
"""


def store(db: Connection, arrivals: Sequence[Arrival], timeout: float | None = None) -> list[Stored]:
    """Store each arrival that is no duplicate, and say what became of each, in their order."""
    in_order = dict.fromkeys(arrival.nonce for arrival in arrivals if arrival.nonce)
    reused = {nonce for nonce in in_order if not nonces.spend(db, nonce, timeout)}
    genuine = {number: arrival for number, arrival in enumerate(arrivals) if arrival.nonce not in reused}
    firsts: dict[EventId, int] = {}
    for number, arrival in genuine.items():
        firsts.setdefault(arrival.event.pk, number)
    inserted = {firsts[key] for key in events.insert(db, [arrivals[n].event for n in firsts.values()], timeout)}
    results = [Stored(arrival.event.pk, n in inserted, forged=n not in genuine) for n, arrival in enumerate(arrivals)]

    # The insert has waited for any simultaneous copy to commit, so a second statement sees the row that won each id.
    if known := [n for n, arrival in genuine.items() if n not in inserted and arrival.on_conflict != "duplicate"]:
        columns = tuple(map(list, zip(*(_columns(arrivals[number]) for number in known), strict=True)))
        for position, own_id, new in db.exec_driver_sql(events.time_limit(timeout) + INSERT_DIFFERENT, columns):
            event, on_conflict, *_ = arrivals[known[position]]
            results[known[position]] = Stored(EventId(event.provider, own_id), new, held=new and on_conflict == "hold")
    return results


def _columns(arrival: Arrival) -> tuple[object, ...]:
    event = arrival.event
    stored = event.provider, event.id, event.type, event.payload, event.raw_body, event.headers, event.refs
    return *stored, arrival.on_conflict == "hold", json.dumps(list(arrival.retry_fields))


def digest_of_row() -> TextClause:
    """What is kept when an event's body is pruned or changed, so that a later delivery can still be compared."""
    retry_fields = {name: list(source.options.retry_fields) for name, source in settings.current().sources.items()}
    digest = _digest("payload", "raw_body", "CAST(:retry_fields AS jsonb) -> provider").replace("(?:", r"(?\:")
    return text(f"coalesce(digest, {digest})").bindparams(retry_fields=json.dumps(retry_fields))
