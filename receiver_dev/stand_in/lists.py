"""What Stripe lists, by which filters, and what it leaves out unless it is asked."""

import operator
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from receiver_dev.stand_in.refusal import Refusal, integer
from receiver_dev.stand_in.shapes import Json
from receiver_dev.stand_in.store import ENDED, TIES, Store, at

Test = Callable[[Json], bool]
COMPARISONS = {"": operator.eq, "[gt]": operator.gt, "[gte]": operator.ge, "[lt]": operator.lt, "[lte]": operator.le}
TIMES = ("created", "current_period_end", "current_period_start", "due_date")
MOST = {"types": 20, "lookup_keys": 10}


class Resource(NamedTuple):
    kind: str
    filters: list[str]


def _resource(kind: str, filters: str) -> Resource:
    names = filters.split()
    return Resource(kind, [name + how for name in names for how in (COMPARISONS if name in TIMES else [""])])


RESOURCES = {
    "balance_transactions": _resource("balance_transaction", "created currency source type"),
    "charges": _resource("charge", "created customer payment_intent"),
    "checkout/sessions": _resource(
        "checkout.session", "created customer customer_details[email] payment_intent payment_link status subscription"
    ),
    "credit_notes": _resource("credit_note", "created customer invoice"),
    "customers": _resource("customer", "created email test_clock"),
    "disputes": _resource("dispute", "created charge payment_intent"),
    "entitlements/features": _resource("entitlements.feature", "lookup_key"),
    "events": _resource("event", "created type types"),
    "invoice_payments": _resource("invoice_payment", "created invoice payment[payment_intent] payment[type] status"),
    "invoices": _resource("invoice", "created collection_method customer due_date status subscription"),
    "payment_intents": _resource("payment_intent", "created customer"),
    "payment_methods": _resource("payment_method", "customer type"),
    "prices": _resource("price", "created active currency lookup_keys product recurring[interval] type"),
    "products": _resource("product", "created active ids shippable type url"),
    "refunds": _resource("refund", "created charge payment_intent"),
    "subscription_items": _resource("subscription_item", "subscription"),
    "subscriptions": _resource(
        "subscription",
        "created collection_method current_period_end current_period_start customer price status test_clock",
    ),
    "test_helpers/test_clocks": _resource("test_helpers.test_clock", ""),
    "webhook_endpoints": _resource("webhook_endpoint", ""),
}


def search(store: Store, kind: str, filters: Json, owner: str | None) -> tuple[list[Json], Test]:
    """The candidates in the list's order, and the test that each must pass. A page tests only as many as it needs."""
    _check(kind, filters)
    tie = next((name for name in filters if _path(kind, name) in TIES), None)
    found = store.tied(kind, _path(kind, tie), filters[tie]) if tie else store.every(kind)
    if kind != "subscription_item":
        found = sorted(found, key=operator.itemgetter("created"))[::-1]
    tests = [_test(store, kind, name, wanted) for name, wanted in filters.items()] + _unless_asked(kind, filters)
    return found, lambda each: each["_owner"] == owner and not each.get("deleted") and all(t(each) for t in tests)


def _check(kind: str, filters: Json) -> None:
    if kind == "subscription_item" and "subscription" not in filters:
        raise Refusal(400, "subscription is required", "parameter_missing")
    if "payment[payment_intent]" in filters and "payment[type]" not in filters:
        raise Refusal(400, "payment[type] is required", "parameter_missing")
    if {"type", "types"} <= filters.keys():
        raise Refusal(400, "Give either type or types")
    if any("*" in each for each in filters.get("types", [])):
        raise Refusal(400, "types takes whole names; only type takes a wildcard")
    for name, most in MOST.items():
        if len(filters.get(name, [])) > most:
            raise Refusal(400, f"Give at most {most} {name}")


def _unless_asked(kind: str, filters: Json) -> list[Test]:
    tests: list[Test] = []
    if kind == "subscription" and "status" not in filters:
        tests.append(lambda each: each["status"] != "canceled")
    if kind == "price" and "active" not in filters:
        tests.append(lambda each: each["active"])
    if not {"customer", "subscription", "test_clock"} & filters.keys():
        tests.append(lambda each: not each.get("test_clock"))
    return tests


def _path(kind: str, name: str) -> str:
    if (kind, name) == ("invoice", "subscription"):
        return "parent.subscription_details.subscription"
    return name.replace("[", ".").removesuffix("]")


def _test(store: Store, kind: str, name: str, wanted: Any) -> Test:
    if (field := name.partition("[")[0]) in TIMES:
        compare, moment = COMPARISONS[name.removeprefix(field)], integer(name, wanted)
        return lambda each: (time := _time(store, each, field)) is not None and compare(time, moment)
    if isinstance(wanted, list):
        return lambda each: each[name.removesuffix("s")] in wanted
    match kind, name, wanted:
        case "event", "type", _:
            return lambda each: fnmatchcase(each["type"], wanted)
        case "subscription", "status", "all":
            return lambda each: True
        case "subscription", "status", "ended":
            return lambda each: each["status"] in ENDED
        case "subscription", "price", _:
            return lambda each: any(item["price"]["id"] == wanted for item in store.children(each, "items"))
    path, value = _path(kind, name), {"true": True, "false": False}.get(wanted.lower(), wanted)
    return lambda each: bool(at(each, path) == value)


def _time(store: Store, obj: Json, field: str) -> Any:
    if field in obj:
        return obj[field]
    # A subscription's period is the part that the periods of all its items share.
    pick = min if field == "current_period_end" else max
    return pick((item[field] for item in store.children(obj, "items")), default=None)
