"""Products and their prices, which give a purchase its names and features."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import ClassVar, NamedTuple, Self

from sqlalchemy import Connection, Table, select
from sqlalchemy.dialects.postgresql import insert

from processors.billing import settings
from processors.billing.ledger.tables import billing_prices, billing_products
from receiver.payloads import Json


@dataclass(frozen=True, kw_only=True)
class Entry:
    table: ClassVar[Table]

    id: str
    features: list[str]
    livemode: bool
    fetched_at: datetime = field(compare=False)

    @property
    def in_access(self) -> tuple[object, ...]:
        """Return all of the entry that bears on its holders' access."""
        raise NotImplementedError

    @classmethod
    def among(cls, db: Connection, ids: Iterable[str]) -> dict[str, Self]:
        """A product keeps its id when it is copied to live mode, so one of the other mode is left out."""
        if not (wanted := list(ids)):
            return {}
        query = select(cls.table).where(cls.table.c.id.in_(wanted), cls.table.c.livemode == settings.current().live)
        return {row.id: cls(**row._asdict()) for row in db.execute(query)}


@dataclass(frozen=True, kw_only=True)
class Product(Entry):
    table = billing_products

    name: str | None
    active: bool
    shippable: bool
    entitlements: list[str]
    metadata: Json

    @property
    def is_ours(self) -> bool:
        return settings.current().product_filter.items() <= self.metadata.items()

    @property
    def in_access(self) -> tuple[object, ...]:
        return self.name, self.shippable, self.features, self.entitlements, self.is_ours


@dataclass(frozen=True, kw_only=True)
class Price(Entry):
    table = billing_prices

    product_id: str
    lookup_key: str | None
    recurring: bool
    interval: str | None
    interval_count: int | None

    @property
    def in_access(self) -> tuple[object, ...]:
        return self.lookup_key, self.features


class Edit(NamedTuple):
    """An entry that is new, or that has changed in a way that its holders can see."""

    entry: Entry
    before: Entry | None

    @property
    def changes_sites(self) -> bool:
        """A product that we have not read yet passes for ours."""
        was_ours = self.before.is_ours if isinstance(self.before, Product) else True
        return isinstance(self.entry, Product) and self.entry.is_ours != was_ours


def save(db: Connection, entries: Sequence[Entry]) -> list[Edit]:
    """Store each entry, unless a later read of it has been stored."""
    edits = []
    for of in (Product, Price):
        # The rows go in one order, so that two transactions cannot deadlock.
        wanted = sorted((each for each in entries if isinstance(each, of)), key=lambda each: each.id)
        if not wanted:
            continue
        stored = of.among(db, (each.id for each in wanted))
        new = insert(of.table).values([asdict(each) for each in wanted])
        is_later = of.table.c.fetched_at < new.excluded.fetched_at
        statement = new.on_conflict_do_update(index_elements=["id"], set_=dict(new.excluded), where=is_later)
        written = set(db.scalars(statement.returning(of.table.c.id)))
        edits += [Edit(each, stored.get(each.id)) for each in wanted if each.id in written]
    return [edit for edit in edits if not edit.before or edit.before.in_access != edit.entry.in_access]
