"""The stand-in's objects, and how the API shows them. A field that starts with `_` is never shown."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from receiver_dev.stand_in.shapes import NOT_SHOWN, SHAPES, Json, plan_of

FIRST_PAGE = 10
ENDED = ("canceled", "incomplete_expired")
# Objects are indexed by the ids in these fields, so that a read takes no longer in a large account.
TIES = (
    "_note",
    "_product",
    "_session",
    "charge",
    "customer",
    "invoice",
    "parent.subscription_details.subscription",
    "payment.payment_intent",
    "payment_intent",
    "subscription",
)


class Sublist(NamedTuple):
    kind: str
    parent_field: str
    url: str
    always_shown: bool = False
    is_field: bool = True  # Some have a path of their own, but are no field of their parent.
    newest_first: bool = False


SUBLISTS = {
    ("charge", "refunds"): Sublist("refund", "charge", "/v1/charges/{}/refunds", newest_first=True),
    ("checkout.session", "line_items"): Sublist("item", "_session", "/v1/checkout/sessions/{}/line_items"),
    ("credit_note", "lines"): Sublist("credit_note_line_item", "_note", "/v1/credit_notes/{}/lines", True),
    ("customer", "payment_methods"): Sublist(
        "payment_method", "customer", "/v1/customers/{}/payment_methods", is_field=False, newest_first=True
    ),
    ("customer", "subscriptions"): Sublist(
        "subscription", "customer", "/v1/customers/{}/subscriptions", newest_first=True
    ),
    ("invoice", "lines"): Sublist("line_item", "invoice", "/v1/invoices/{}/lines", True),
    ("invoice", "payments"): Sublist("invoice_payment", "invoice", "/v1/invoice_payments?invoice={}"),
    ("product", "features"): Sublist("product_feature", "_product", "/v1/products/{}/features", is_field=False),
    ("subscription", "items"): Sublist(
        "subscription_item", "subscription", "/v1/subscription_items?subscription={}", True
    ),
}
ALWAYS_SHOWN = {kind: field for (kind, field), sublist in SUBLISTS.items() if sublist.always_shown}


def at(value: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


class Stored(dict[str, Any]):
    """A dict that tells its store of each change, so that the index follows what a test assigns."""

    changed: Callable[[Json], None]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, *others: Any, **fields: Any) -> None:
        super().update(*others, **fields)
        self.changed(self)

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, which belongs to no store."""
        return dict, (dict(self),)


class Store:
    def __init__(self) -> None:
        self.livemode = False
        self.owner: str | None = None  # New objects belong to this connected account.
        self.behind = 0  # What happens is dated this many seconds ago.
        self.random = random.Random()  # Seed it to get the same ids on each run.
        self._kinds: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._tied: defaultdict[tuple[str, str], dict[str, Json]] = defaultdict(dict)

    def time(self) -> int:
        return int(time.time()) - self.behind

    def token(self, length: int = 16) -> str:
        return self.random.randbytes(length // 2).hex()

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self.token()}"

    def add(self, kind: str, /, **fields: Any) -> Json:
        prefix, shape = SHAPES[kind]
        common = {"id": self.new_id(prefix), "object": kind, "created": self.time()}
        made = Stored(common, livemode=self.livemode, _owner=self.owner, **self.show(shape))
        made.changed = self._index
        made.update(fields)
        self._kinds[kind][made["id"]] = made
        return made

    def _index(self, obj: Json) -> None:
        for path in TIES:
            if isinstance(id := at(obj, path) if "." in path else obj.get(path), str):
                self._tied[obj["object"], id][obj["id"]] = obj

    def find(self, id: str) -> Json | None:
        return next((objects[id] for objects in list(self._kinds.values()) if id in objects), None)

    def __getitem__(self, id: str) -> Json:
        if found := self.find(id):
            return found
        raise KeyError(f"The stand-in has no object {id}")

    def remove(self, obj: Json) -> None:
        """Make the API answer 404 for it."""
        del self._kinds[obj["object"]][obj["id"]]

    def every(self, kind: str) -> list[Json]:
        """In the order in which they were made."""
        return list(self._kinds[kind].values())

    def tied(self, kind: str, path: str, id: str) -> list[Json]:
        """The objects of a kind that hold `id` at `path`, which is one of `TIES`."""
        once_tied = list(self._tied.get((kind, id), {}).values())
        return [each for each in once_tied if at(each, path) == id and self._kinds[kind].get(each["id"]) is each]

    def children(self, parent: Json, field: str) -> list[Json]:
        sublist = SUBLISTS[parent["object"], field]
        return self.tied(sublist.kind, sublist.parent_field, parent["id"])

    def listed(self, parent: Json, field: str) -> list[Json]:
        """The children as the API lists them. A customer shows only its current subscriptions."""
        children = self.children(parent, field)
        if field == "subscriptions":
            children = [each for each in children if each["status"] not in ENDED]
        return children[::-1] if SUBLISTS[parent["object"], field].newest_first else children

    def page(self, objects: list[Json], url: str, limit: int = FIRST_PAGE) -> Json:
        return {"object": "list", "data": self.show(objects[:limit]), "has_more": len(objects) > limit, "url": url}

    def first_page(self, parent: Json, field: str) -> Json:
        return self.page(self.listed(parent, field), SUBLISTS[parent["object"], field].url.format(parent["id"]))

    def show(self, value: Any) -> Any:
        """A copy, as the API gives it."""
        if isinstance(value, list):
            return [self.show(each) for each in value]
        if not isinstance(value, dict):
            return value
        if "_owner" in value and value.get("deleted"):
            return {name: value[name] for name in ("id", "object", "deleted")}
        shown = {name: self.show(each) if isinstance(each, dict | list) else each for name, each in list(value.items())}
        if "_owner" not in value:  # This is plain data, such as metadata.
            return shown
        kind = value["object"]
        for name in [name for name in shown if name[0] == "_"] + list(NOT_SHOWN.get(kind, ())):
            del shown[name]
        if kind in ALWAYS_SHOWN:
            shown[ALWAYS_SHOWN[kind]] = self.first_page(value, ALWAYS_SHOWN[kind])
        if kind == "subscription_item":
            shown["plan"] = self.show(plan_of(value["price"]))
        return shown

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(self._kinds))
        draft.replace(path)

    def load(self, path: Path) -> None:
        for kind, objects in json.loads(path.read_text()).items():
            for fields in objects.values():
                self.add(kind, **fields)
