"""Products and their prices, which give a purchase its names and features.

Each is read when it is first sold. Its own events keep it current, as do later sales and `catch_up/catalogue.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import ClassVar, Self, TypeVar
from urllib.parse import quote

from sqlalchemy import Connection, Table, select
from sqlalchemy.dialects.postgresql import insert

from processors.billing import settings, sync_requests
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.stripe.client import Api, StripeRefused
from processors.billing.tables import billing_prices, billing_products
from receiver.database.engine import database
from receiver.payloads import Json, cleaned


@dataclass(frozen=True, kw_only=True)
class Entry:
    table: ClassVar[Table]

    id: str
    features: list[str]
    livemode: bool = field(default_factory=lambda: settings.current().live)
    read_at: datetime = field(compare=False)

    @classmethod
    def among(cls, run: Run, ids: Iterable[str]) -> dict[str, Self]:
        """A product keeps its id when it is copied to live mode, and a connected account may use the same id too."""
        c = cls.table.c
        query = select(cls.table).where(c.id.in_(list(ids)), c.livemode == settings.current().live)
        return {} if run.api.account else {row.id: cls(**row._asdict()) for row in run.db.execute(query)}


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


@dataclass(frozen=True, kw_only=True)
class Price(Entry):
    table = billing_prices

    product_id: str
    lookup_key: str | None
    recurring: bool


E = TypeVar("E", bound=Entry)


def from_stripe(found: Json, entitlements: list[str], read_at: datetime) -> Product:
    return Product(
        id=found["id"],
        name=found.get("name"),
        active=bool(found.get("active")),
        shippable=bool(found.get("shippable")),
        features=_features(found),
        entitlements=entitlements,
        metadata=found.get("metadata") or {},
        read_at=read_at,
    )


def price_from_stripe(found: Json, read_at: datetime) -> Price:
    product = found["product"]
    return Price(
        id=found["id"],
        product_id=product["id"] if isinstance(product, dict) else product,
        lookup_key=found.get("lookup_key"),
        recurring=bool(found.get("recurring")),
        features=_features(found),
        read_at=read_at,
    )


def _features(found: Json) -> list[str]:
    return sorted({name.strip() for name in (found.get("metadata") or {}).get("features", "").split(",")} - {""})


def read(api: Api, collection: str, object_id: str, *expand: str) -> Json | None:
    """Return None if Stripe has no such product or price. Their ids may be any text that the owner chose."""
    try:
        found: Json = cleaned(api.get(f"{collection}/{quote(object_id, safe='')}", expand=list(expand)))
    except StripeRefused as error:
        if error.status != 404:
            raise
        return None
    return found


def read_entitlements(api: Api, product_id: str) -> list[str] | None:
    """Return None if the key may not read them, as one that was made for release 0.1.0 may not."""
    try:
        attached = cleaned(api.all(f"products/{quote(product_id, safe='')}/features"))
    except StripeRefused as error:
        if error.status not in (403, 404):
            raise
        return None
    return sorted({each["entitlement_feature"]["lookup_key"] for each in attached})


def read_price(api: Api, name: str) -> Json | None:
    """Find a price, with its product, by its id or its lookup key. An archived price is found too."""
    if name.startswith("price_") and (found := read(api, "prices", name, "product")):
        return found
    for active in ("true", "false"):
        for each in api.all("prices", lookup_keys=[name], active=active, expand=["data.product"]):
            return dict(cleaned(each))
    return None if name.startswith("price_") else read(api, "prices", name, "product")


def learn(run: Run, prices: Iterable[Json | None], read_at: datetime) -> dict[str, Product]:
    """Store those of these prices and their products that are new to us, and return the products."""
    given = {each["id"]: each for each in prices if each and each.get("product")}
    sold = [price_from_stripe(each, read_at) for each in given.values()]
    products, known_prices = Product.among(run, {price.product_id for price in sold}), Price.among(run, given)
    new: list[Entry] = [price for price in sold if price.id not in known_prices]
    for price in sold:
        if price.product_id not in products:
            found = given[price.id]["product"]
            if found := found if isinstance(found, dict) else read(run.api, "products", found):
                entitlements = None if run.api.account else read_entitlements(run.api, found["id"])
                new.append(products.setdefault(found["id"], from_stripe(found, entitlements or [], read_at)))
    if new and not (run.api.account or run.dry):
        # These commit at once. Otherwise every other sale of the product would wait for this run, or deadlock with it.
        with database().begin() as db:
            _write(db, new, overwrite=False)
    if not run.announces:  # A reconcile has read the whole catalogue, and reuses its answers for hours.
        return products
    # A sale can overtake its product's event, or the endpoint may lack that type. The filter must not judge it by the
    # old metadata, or it would never be announced.
    shown = {each["product"]["id"]: each["product"] for each in given.values() if isinstance(each["product"], dict)}
    current = (from_stripe(each, products[id].entitlements, read_at) for id, each in shown.items() if "name" in each)
    _correct(run, sold, known_prices)
    return products | {each.id: each for each in _correct(run, current, products)}


def _correct(run: Run, shown: Iterable[E], stored: Mapping[str, E]) -> list[E]:
    """Store at once the entries that a later read shows to have changed, and return them."""
    changed = [new for new in shown if (old := stored.get(new.id)) and old.read_at < new.read_at and old != new]
    if changed:
        with database().begin() as db:
            store(replace(run, db=db), changed)
    return changed


def learn_by_id(run: Run, price_ids: set[str]) -> tuple[dict[str, Price], dict[str, Product]]:
    """An invoice's line has only the id of its price."""
    prices = Price.among(run, price_ids)
    products = Product.among(run, {price.product_id for price in prices.values()})
    for price_id in sorted(price_ids):
        if price_id not in prices or prices[price_id].product_id not in products:
            began_at = answers.now(run.db)
            if found := read(run.api, "prices", price_id, "product"):
                prices[price_id] = price_from_stripe(found, began_at)
                products |= learn(run, [found], began_at)
    return prices, products


def sync(run: Run, product_id: str) -> None:
    began_at = answers.now(run.db)
    if not run.api.account and (found := read(run.api, "products", product_id)):
        entitlements, stored = read_entitlements(run.api, product_id), Product.among(run, [product_id]).get(product_id)
        kept = stored.entitlements if stored else []
        store(run, [from_stripe(found, kept if entitlements is None else entitlements, began_at)], new_is_change=True)


def sync_price(run: Run, price_id: str) -> None:
    began_at = answers.now(run.db)
    if not run.api.account and (found := read(run.api, "prices", price_id)):
        store(run, [price_from_stripe(found, began_at)], new_is_change=True)


def store(run: Run, entries: Sequence[E], new_is_change: bool = False) -> None:
    """Store these products, or these prices, and have the access of all who hold a changed one looked at."""
    if not entries:
        return
    stored = type(entries[0]).among(run, [each.id for each in entries])
    _write(run.db, entries, overwrite=True)
    changed = [each for each in entries if stored.get(each.id, None if new_is_change else each) != each]
    # A product that we have not read yet passes for ours.
    refiltered = [
        each
        for each in entries
        if isinstance(each, Product) and each.is_ours != getattr(stored.get(each.id), "is_ours", True)
    ]
    if ids := sorted({each.product_id if isinstance(each, Price) else each.id for each in (*changed, *refiltered)}):
        run.follow_ups.append(sync_requests.review(run.db, ids, bool(refiltered), quiet=not run.announces))


def _write(db: Connection, entries: Sequence[Entry], overwrite: bool) -> None:
    for table in (billing_products, billing_prices):
        if rows := [asdict(each) for each in sorted(entries, key=lambda each: each.id) if each.table is table]:
            new = insert(table).values(rows)
            replaces = (
                table.c.read_at < new.excluded.read_at if overwrite else table.c.livemode != new.excluded.livemode
            )
            db.execute(new.on_conflict_do_update(index_elements=["id"], set_=dict(new.excluded), where=replaces))
