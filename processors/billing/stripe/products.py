"""Reads products and prices. Each is read when it is first sold, and later sales and its own events keep it current."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote

from sqlalchemy import Connection

from processors.billing import settings
from processors.billing.ledger.catalogue import Entry, Price, Product
from processors.billing.stripe.client import Api, StripeRefused
from processors.billing.stripe.convert import id_of
from receiver.payloads import Json, dig


@dataclass
class Catalogue:
    """The products and prices that one fetch has met. It writes nothing: `to_save` has what is new or has changed."""

    db: Connection
    api: Api
    began_at: datetime
    to_save: dict[str, Entry]
    products: dict[str, Product] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)

    def learn(self, prices: Iterable[Json | None]) -> None:
        """Take in the prices that came with a purchase, and their products.

        A sale can overtake its product's event, and STRIPE_PRODUCT_FILTER must not judge it by the old metadata.
        """
        shown = [each for each in prices if each and each.get("product")]
        self._recall({each["id"] for each in shown}, {str(id_of(each["product"])) for each in shown})
        for each in shown:
            self._take(price(each, self.began_at))
            found = each["product"]
            if isinstance(found, str):
                found = None if found in self.products else read(self.api, "products", found)
            if found and not (found.get("deleted") and found["id"] in self.products):
                known = self.products.get(found["id"])
                features = known.entitlements if known else read_entitlements(self.api, found["id"])
                self._take(product(found, features or [], self.began_at))

    def learn_by_id(self, price_ids: set[str]) -> None:
        """An invoice's line has only the id of its price."""
        self._recall(price_ids, set())
        self._recall(set(), {self.prices[each].product_id for each in price_ids & self.prices.keys()})
        for price_id in sorted(price_ids):
            known = self.prices.get(price_id)
            if not known or known.product_id not in self.products or known.recurring != bool(known.interval):
                self.learn([read(self.api, "prices", price_id, "product")])

    def read_product(self, product_id: str) -> Product | None:
        """What a key may no longer read is kept, so that editing the key takes no feature away from anyone."""
        if not (found := read(self.api, "products", product_id)):
            return None
        self._recall(set(), {product_id})
        features, known = read_entitlements(self.api, product_id), self.products.get(product_id)
        kept = known.entitlements if known else []
        self._take(product(found, kept if features is None else features, self.began_at))
        return self.products[product_id]

    def read_price(self, price_id: str) -> None:
        if found := read(self.api, "prices", price_id):
            self._take(price(found, self.began_at))

    def look_up(self, name: str) -> tuple[Product, str | None] | None:
        """Find a product by its id, a price's id or a lookup key, and return it with the price's id if one was named.

        A lookup key can move to another price, so Stripe is always asked for one.
        """
        self._recall({name}, set())
        known = self.prices.get(name)
        self._recall(set(), {product_id := known.product_id if known else name})
        if product_id in self.products:
            return self.products[product_id], known.id if known else None
        if not name.startswith("prod_") and (found := find_price(self.api, name)):
            self.learn([found])
            return self.products[found["product"]["id"]], found["id"]
        named = self.read_product(name)
        return (named, None) if named else None

    def _recall(self, price_ids: set[str], product_ids: set[str]) -> None:
        if not self.api.account:  # A connected account may use our ids for products of its own.
            self.prices |= Price.among(self.db, price_ids - self.prices.keys())
            self.products |= Product.among(self.db, product_ids - self.products.keys())

    def _take(self, entry: Product | Price) -> None:
        known = (self.products if isinstance(entry, Product) else self.prices).get(entry.id)
        if known and (known == entry or known.fetched_at > entry.fetched_at):
            return
        if isinstance(entry, Product):
            self.products[entry.id] = entry
        else:
            self.prices[entry.id] = entry
        if not self.api.account:
            self.to_save[f"{entry.table.name} {entry.id}"] = entry


def product(found: Json, entitlements: list[str], fetched_at: datetime) -> Product:
    return Product(
        id=found["id"],
        name=found.get("name"),
        active=bool(found.get("active")),
        shippable=bool(found.get("shippable")),
        features=_features(found),
        entitlements=entitlements,
        metadata=found.get("metadata") or {},
        livemode=settings.current().live,
        fetched_at=fetched_at,
    )


def price(found: Json, fetched_at: datetime) -> Price:
    return Price(
        id=found["id"],
        product_id=str(id_of(found["product"])),
        lookup_key=found.get("lookup_key"),
        recurring=bool(found.get("recurring")),
        interval=dig(found, "recurring.interval"),
        interval_count=dig(found, "recurring.interval_count"),
        features=_features(found),
        livemode=settings.current().live,
        fetched_at=fetched_at,
    )


def _features(found: Json) -> list[str]:
    return sorted({name.strip() for name in (found.get("metadata") or {}).get("features", "").split(",")} - {""})


def read(api: Api, collection: str, object_id: str, *expand: str) -> Json | None:
    """Return None if Stripe has no such product or price. Their ids may be any text that the owner chose."""
    try:
        return api.get(f"{collection}/{quote(object_id, safe='')}", expand=list(expand))
    except StripeRefused as error:
        if error.status != 404:
            raise
        return None


def read_entitlements(api: Api, product_id: str) -> list[str] | None:
    """Return None if the key may not read them, or the product is gone. A connected account's give no access."""
    try:
        attached = [] if api.account else api.all(f"products/{quote(product_id, safe='')}/features")
    except StripeRefused as error:
        if error.status not in (403, 404):
            raise
        return None
    return sorted({each["entitlement_feature"]["lookup_key"] for each in attached})


def find_price(api: Api, name: str) -> Json | None:
    """Find a price, with its product, by its id or its lookup key. An archived price is found too."""
    if name.startswith("price_") and (found := read(api, "prices", name, "product")):
        return found
    for active in ("true", "false"):
        for each in api.all("prices", lookup_keys=[name], active=active, expand=["data.product"]):
            return each
    return None if name.startswith("price_") else read(api, "prices", name, "product")
