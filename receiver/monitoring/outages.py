"""Watches the services that events are waiting for: alerts about an outage, and ends the waits when it is over.

A service is failing if it fails the plugin's own check, or if events wait with many different errors, as in a partial
outage. A few objects that always fail are no outage, and get an alert of their own.
"""

import uuid
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from receiver import logs, plugins, queue, settings
from receiver.database import timestamps
from receiver.database.engine import database
from receiver.events import EventId, waits
from receiver.outbox.stage import stage_alert

ALERT_AFTER = 60  # An outage raises an alert once it has lasted this many seconds.
OVER_AFTER = 20  # A service must work this many seconds to end its outage, so one that flaps alerts only once.
MANY_ERRORS = 5  # This many different errors are an outage, even if the service passes its check.
SAMPLE, SAMPLE_EVERY = 3, 20  # So many waiting events try early, every so many seconds.
STUCK_AFTER = 900  # Outside an outage, an event that has waited this many seconds raises an alert.
STUCK_AGAIN_AFTER = 3 * 86400  # No event waits longer, so the same error after this time is news again.


class Outage(NamedTuple):
    service: str
    since: datetime
    waiting: int  # This many events are waiting for it.


def current(db: Connection) -> list[Outage]:
    """Return the outages that are on now, including those that are too young to have raised an alert."""
    return [
        Outage(service, began.at, waits.count(db, service))
        for service in plugins.installed.services
        if (began := timestamps.get(db, f"outage {service}"))
    ]


def pause() -> float:
    return min(2 * settings.current().sweep_interval, 10)


def watch() -> None:
    for service, is_up in plugins.installed.services.items():
        with database().begin() as db:
            our_turn = timestamps.claim_period(db, f"watch {service}", pause() / 2)
        if our_turn:
            # A process that has had a job sweeps afterwards, so a few ids are enough to start on all of them.
            for key in _watch(service, is_up)[: queue.FEW]:
                queue.enqueue_if_few([key])


def _watch(service: str, is_up: Callable[[], bool]) -> list[EventId]:
    """Return the events that have been made due."""
    with database().connect() as db:
        errors = waits.groups(db, service, MANY_ERRORS)
        if not (errors or timestamps.get(db, f"outage {service}")):
            return []
    down = not is_up()
    with database().begin() as db:
        if down or len(errors) >= MANY_ERRORS:
            _note_failing(db, service, errors)
        else:
            _note_working(db, service, errors)
        if down:
            timestamps.put(db, f"down {service}")
            return []
        if waits.take_success(db, service) or timestamps.get(db, f"down {service}"):
            timestamps.clear(db, f"down {service}")
            return waits.wake(db, service)
        # The check cannot see the end of a partial outage, so a few events try early. Their success wakes the rest.
        return waits.wake(db, service, SAMPLE) if timestamps.claim_period(db, f"sample {service}", SAMPLE_EVERY) else []


def _note_failing(db: Connection, service: str, errors: list[waits.Group]) -> None:
    timestamps.put(db, f"failing {service}")
    if not (began := timestamps.get(db, f"outage {service}")):
        timestamps.put(db, f"outage {service}")
    elif began.age >= ALERT_AFTER and not timestamps.get(db, f"alerted {service}"):
        timestamps.put(db, f"alerted {service}")
        lines = [
            f"Events waiting: {waits.count(db, service)}. They spend no attempts for up to three days, and go on by "
            f"themselves when {service} is back. Another alert will say so.",
            *(group.message for group in errors[:1]),
        ]
        stage_alert(db, f"outage {service} {began.at.timestamp()}", f"{service} is failing", "\n".join(lines))


def _note_working(db: Connection, service: str, errors: list[waits.Group]) -> None:
    began, failing = (timestamps.get(db, f"{name} {service}") for name in ("outage", "failing"))
    if not (began and failing):
        for group in errors:
            name = f"stuck {service} {group.message}"
            if group.seconds >= STUCK_AFTER and timestamps.claim_period(db, name, STUCK_AGAIN_AFTER):
                text = f"{group.message}\n{service} answers other requests. The event is tried for up to three days."
                title = f"{service} keeps failing for event {group.first_id}"
                stage_alert(db, f"stuck {uuid.uuid4()}", title, text)
    elif failing.age >= OVER_AFTER:
        if timestamps.get(db, f"alerted {service}"):
            minutes = max(round((began.age - failing.age) / 60), 1)
            text = f"It failed for about {minutes} min. Events still to catch up: {waits.count(db, service)}."
            stage_alert(db, f"outage over {service} {began.at.timestamp()}", f"{service} is working again", text)
        for name in ("outage", "failing", "alerted"):
            timestamps.clear(db, f"{name} {service}")


def requeue_dead_from_old_release() -> None:
    """Run again the events that version 0.1.0 let die of an outage.

    This is repeated, and not a migration, because that version's workers may still run after the migration.
    """
    with database().begin() as db:
        keys = waits.give_back_attempts(db)
    for key in keys:
        logs.info("requeued", source=key.provider, id=key.id, by="outage")
