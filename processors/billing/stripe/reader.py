"""What the functions of one fetch share."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from sqlalchemy import Connection

from processors.billing import settings
from processors.billing.ledger.records import Row
from processors.billing.ledger.snapshot import Snapshot
from processors.billing.stripe import convert
from processors.billing.stripe.client import Api
from processors.billing.stripe.products import Catalogue
from receiver.payloads import Json

R = TypeVar("R", bound=Row)


@dataclass
class Reader:
    db: Connection  # It is only read, to spare a request for what is stored and cannot have changed.
    api: Api
    began_at: datetime
    for_mail: bool = False  # A mail may follow, which needs more than the row.
    thorough: bool = False  # No event will come to complete the purchase, so all of it is read now.
    snapshot: Snapshot = field(default_factory=Snapshot)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.db, self.api, self.began_at, self.snapshot.entries)

    @property
    def origin(self) -> convert.Origin:
        return {"stripe_account": self.api.account, "livemode": settings.current().live, "read_at": self.began_at}

    def add(self, row: R, answer: Json) -> R:
        self.snapshot.rows[row.id], self.snapshot.answers[row.id] = row, answer
        return row

    def add_customer(self, found: Json | str | None) -> None:
        if isinstance(found, dict):
            self.add(convert.customer(found, self.origin), found)

    def whole(self, page: Json, path: str, **params: object) -> list[Json]:
        """A list inside an object has only its first page."""
        return self.api.all(path, **params) if page["has_more"] else list(page["data"])
