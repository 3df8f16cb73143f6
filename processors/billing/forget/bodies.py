"""Erases a person's details from stored events and outbox messages."""

import codecs
import re
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qs, urlencode

import msgspec
from sqlalchemy import ColumnElement, Connection, Text, case, cast, delete, func, literal, select, update
from sqlalchemy.dialects.postgresql import JSONB

from processors.billing.forget.details import Details, erase, spellings
from receiver import sources
from receiver.events import value_index
from receiver.events.search import Filter
from receiver.events.tables import webhook_events
from receiver.ingest import identity
from receiver.outbox.tables import webhook_outbox

BILLING_SOURCES = ("stripe", sources.FACTS)
DOCUMENTS = ("payload", "headers", "failures")
TEXTS = ("last_error", "traceback")
FORM = re.compile(r"[\w%.\[\]-]+=\S*")
KEEP_BYTES = "surrogateescape"  # With this, bytes that are not UTF-8 are written back as they were.
event, message = webhook_events.c, webhook_outbox.c
# A number passes through as a Decimal, so that an amount keeps every digit.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def events_about(ids: frozenset[str]) -> ColumnElement[bool]:
    """Match, by an index, the Stripe events and the facts about these objects."""
    return event.provider.in_(BILLING_SOURCES) & Filter(mentions=sorted(ids) or [""]).where()


def events_holding(details: Details) -> ColumnElement[bool]:
    """Match the events that may hold some of the details. No index serves this."""
    body = case((event.payload == {}, func.encode(event.raw_body, "escape")), else_=cast(event.payload, Text))
    return _holds(details, body, *event["headers", "failures", "last_error", "traceback"])


def messages_holding(details: Details) -> ColumnElement[bool]:
    holding = _holds(details, message.message, func.encode(message.body, "escape"), message.last_error)
    return holding | message.event_id.in_(select(event.id).where(events_about(details.ids)))


def _holds(details: Details, *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    written = {each for value in details.unique for each in spellings(value)}
    # This is how `encode` writes bytes: a backslash is doubled, and a byte outside ASCII is in octal.
    written |= {"".join(chr(b) if b < 128 else f"\\{b:o}" for b in w.replace("\\", "\\\\").encode()) for w in written}
    written |= {each for each in details.ids if each.startswith("cus_")}
    pattern = "|".join(map(re.escape, sorted(written)))
    return func.concat_ws(" ", *columns).bool_op("~*")(pattern) if written else literal(False)


def erase_events(db: Connection, where: ColumnElement[bool], details: Details, wait: bool = True) -> int:
    """Return how many were changed. Without `wait`, one that another worker is attempting is left out."""
    changed = []
    for key in db.execute(select(event.id, event.provider).where(where).order_by(event.id, event.provider)).all():
        this = (event.id == key.id) & (event.provider == key.provider)
        query = select(*(cast(event[name], Text) for name in DOCUMENTS), *event[*TEXTS, "raw_body", "refs"])
        query = query.add_columns(event.received_at).where(this).with_for_update(skip_locked=not wait)
        if (row := db.execute(query).first()) and (values := _erased_event(key.provider, row._asdict(), details)):
            # A repeat of the delivery is compared with this digest, so it stays a duplicate.
            db.execute(update(webhook_events).where(this).values(**values, digest=identity.digest_of_row()))
            changed.append(row.received_at)
    value_index.refresh(db, changed)
    return len(changed)


def _erased_event(source: str, row: dict[str, Any], details: Details) -> dict[str, Any]:
    from_stripe = source in BILLING_SOURCES
    theirs = from_stripe and not details.ids.isdisjoint(row["refs"] or ())
    values: dict[str, Any] = {}
    for name in DOCUMENTS:
        stored = row[name] and row[name].encode()
        if (erased := _erased_body(stored, details, from_stripe and name == "payload", theirs)) != stored:
            values[name] = cast(literal(erased and erased.decode()), JSONB)
    if (erased := _erased_body(row["raw_body"], details, from_stripe, theirs)) != _bytes(row["raw_body"]):
        values["raw_body"] = erased
    texts = {name: details.text(row[name], theirs or bool(values)) for name in TEXTS if row[name]}
    return values | {name: text for name, text in texts.items() if text != row[name]}


def erase_messages(db: Connection, where: ColumnElement[bool], details: Details) -> int:
    """A mail to the person goes whole. Any other message that is waiting is still sent, without the details."""
    about_them = message.event_id.in_(select(event.id).where(events_about(details.ids))).label("theirs")
    count = 0
    for message_id in db.scalars(select(message.id).where(where).order_by(message.id)).all():
        this = message.id == message_id
        if not (row := db.execute(select(webhook_outbox, about_them).where(this).with_for_update()).first()):
            continue
        theirs, to = bool(row.theirs), row.message.get("to", "").lower()
        if to in details.emails or (theirs and to in details.shared):
            gone = update(webhook_outbox).values(message={}, last_error=None) if row.sent_at else delete(webhook_outbox)
            count += db.execute(gone.where(this)).rowcount
            continue
        # The recipient is someone else here, and the id is what the receiving app deduplicates by.
        words = {name: each for name, each in row.message.items() if name not in ("to", "url", "webhook_id")}
        words = {name: erase(each, details, False, theirs and name != "headers") for name, each in words.items()}
        if "url" in row.message:
            words["url"] = details.text(row.message["url"], theirs=False)
        from_stripe = "url" not in row.message and row.provider in (*BILLING_SOURCES, None)
        values = {
            "message": row.message | words,
            "body": _erased_body(row.body, details, from_stripe, theirs and not from_stripe),
            "last_error": row.last_error and details.text(row.last_error, theirs),
        }
        if tuple(values.values()) != (row.message, _bytes(row.body), row.last_error):
            count += db.execute(update(webhook_outbox).where(this).values(values)).rowcount
    return count


def _erased_body(stored: bytes | None, details: Details, from_stripe: bool, theirs: bool) -> bytes | None:
    """A body that holds nothing of the person keeps its exact bytes."""
    if not (body := _bytes(stored)):
        return body
    try:
        document = _decode(body.removeprefix(codecs.BOM_UTF8))
        erased = erase(document, details, from_stripe, theirs)
    except (ValueError, RecursionError):
        text = body.decode(errors=KEEP_BYTES)
        text = _erased_form(text, details, theirs) if FORM.fullmatch(text) else text
        return details.text(text, theirs).encode(errors=KEEP_BYTES)
    return body if erased == document else _encode(erased)


def _erased_form(text: str, details: Details, theirs: bool) -> str:
    pairs = parse_qs(text, keep_blank_values=True, errors=KEEP_BYTES)
    form = {name: values[0] if len(values) == 1 else values for name, values in pairs.items()}
    if (erased := erase(form, details, from_stripe=False, theirs=theirs)) == form:
        return text
    return urlencode({name: value or "" for name, value in erased.items()}, doseq=True, errors=KEEP_BYTES)


def _bytes(stored: bytes | memoryview | None) -> bytes | None:
    return None if stored is None else bytes(stored)
