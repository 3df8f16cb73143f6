"""Chooses the next event, so that a backlog of one source or type holds up no other.

The source that this process served longest ago goes first, and within it the type that it served longest ago. Within
a type, fresh deliveries alternate with the rest, so that a `reprocess` or a backfill holds up no new event.
"""

import time

from sqlalchemy import Connection

from receiver.events import attempts
from receiver.events.attempts import Backlog, Claim

LOOK_EVERY = 0.05  # Quick events share one look at the backlogs for this many seconds.


class Turns:
    def __init__(self) -> None:
        self.backlogs: list[Backlog] = []
        self.next_look = 0.0
        self.served_at: dict[object, float] = {}  # The keys come from `_levels`.

    def claim(self, db: Connection, lease: float) -> Claim | None:
        """Claim the event whose turn it is. Return None if no event is due."""
        if time.monotonic() < self.next_look and (claim := self._claim_known(db, lease)):
            return claim
        self._look(db)
        return self._claim_known(db, lease)

    def _look(self, db: Connection) -> None:
        self.backlogs = attempts.backlogs(db)
        self.next_look = time.monotonic() + LOOK_EVERY
        # Whatever has no backlog is forgotten, so it goes first when its next event comes.
        self.served_at = {name: self.served_at.get(name, 0) for each in self.backlogs for name in _levels(each)}

    def _claim_known(self, db: Connection, lease: float) -> Claim | None:
        while self.backlogs:
            backlog = min(self.backlogs, key=lambda each: (*map(self.served_at.get, _levels(each)), each.first_due_at))
            if claim := attempts.claim(db, backlog, lease):
                self.served_at |= dict.fromkeys(_levels(backlog), time.monotonic())
                return claim
            self.backlogs.remove(backlog)
        return None


def _levels(backlog: Backlog) -> list[object]:
    """Return the three levels at which a backlog takes turns, the most important first."""
    source, type, fresh, _ = backlog
    return [source, (source, type), (source, type, fresh)]
