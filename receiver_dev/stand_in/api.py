"""Answers one GET as Stripe would, and is as strict: a request that passes here should pass there."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from receiver_dev.stand_in import lists
from receiver_dev.stand_in.lists import RESOURCES
from receiver_dev.stand_in.refusal import Refusal, integer
from receiver_dev.stand_in.shapes import Json
from receiver_dev.stand_in.store import FIRST_PAGE, SUBLISTS, Store

ACCOUNT_ID = "acct_stand_in"
ROUTE = re.compile(rf"/v1/({'|'.join(RESOURCES)})(?:/([^/]+)(?:/(\w+))?)?")
THIN_EVENTS = "/v2/core/events/"
PAGING = ["limit", "starting_after", "ending_before"]
DEEPEST_EXPANSION = 4
# To see an object of a kind, also by expansion, a key must be allowed to read this path.
PERMISSIONS = {resource.kind: f"/v1/{path}" for path, resource in RESOURCES.items()} | {
    "credit_note_line_item": "/v1/credit_notes",
    "discount": "/v1/coupons",
    "payment_record": "/v1/payment_records",
    "product_feature": "/v1/entitlements/features",
    "subscription_item": "/v1/subscriptions",
}
# These ids can be expanded. They are listed by the kind that holds them, or by the field where that has no kind.
EXPANDABLE = {
    "balance_transaction": {"source"},
    "charge": {"balance_transaction", "customer", "payment_intent"},
    "checkout.session": {"customer", "invoice", "payment_intent", "subscription"},
    "credit_note": {"customer", "invoice"},
    "customer": {"test_clock"},
    "discount_amounts": {"discount"},
    "dispute": {"charge", "payment_intent"},
    "invoice": {"customer", "default_payment_method", "discounts", "test_clock"},
    "invoice_payment": {"invoice"},
    "invoice_settings": {"default_payment_method"},
    "line_item": {"discounts"},
    "payment": {"charge", "payment_intent", "payment_record"},
    "payment_intent": {"customer", "latest_charge", "payment_method"},
    "payment_method": {"customer"},
    "plan": {"product"},
    "price": {"product"},
    "price_details": {"price"},
    "product": {"default_price"},
    "refund": {"balance_transaction", "charge", "payment_intent"},
    "refunds": {"refund"},
    "subscription": {"customer", "default_payment_method", "latest_invoice", "test_clock"},
    "subscription_details": {"subscription"},
}


@dataclass(frozen=True)
class Reader:
    """The API as one key sees it."""

    store: Store
    owner: str | None
    denied: Collection[str]

    def get(self, path: str, query: list[tuple[str, str]]) -> Json:
        self._permit(path)
        params = _parameters(query)
        expansions = params.pop("expand", [])
        reply = self._route(path, params)
        for expansion in expansions:
            fields = expansion.split(".")
            if len(fields) > DEEPEST_EXPANSION:
                raise Refusal(400, f"{expansion} is more than {DEEPEST_EXPANSION} levels deep")
            self._expand(reply, fields)
        return reply

    def _permit(self, path: str) -> None:
        if path.startswith(tuple(self.denied)):
            raise Refusal(403, f"This key lacks the permission to read {path} on account '{ACCOUNT_ID}'")

    def _route(self, path: str, params: Json) -> Json:
        if path == "/v1/account":
            return {"id": self.owner or ACCOUNT_ID, "object": "account"}
        if path.startswith(THIN_EVENTS):
            _allow(params, [])
            return dict(self.store.show(self._find("v2.core.event", path.removeprefix(THIN_EVENTS))))
        route = ROUTE.fullmatch(path)
        if not route or (route[3] and (RESOURCES[route[1]].kind, route[3]) not in SUBLISTS):
            raise Refusal(404, f"The stand-in has no GET {path}")
        (kind, known), id, sublist = RESOURCES[route[1]], route[2], route[3]
        if not id:
            _allow(params, known + PAGING)
            if "ids" in params and params.keys() & {"starting_after", "ending_before"}:
                raise Refusal(400, "ids cannot be used with starting_after or ending_before")
            filters = {name: value for name, value in params.items() if name not in PAGING}
            return self._page(*lists.search(self.store, kind, filters, self.owner), params, path)
        _allow(params, PAGING if sublist else [])
        if not sublist:
            return dict(self.store.show(self._find(kind, id)))
        self._permit(PERMISSIONS.get(SUBLISTS[kind, sublist].kind, path))
        return self._page(self.store.listed(self._find(kind, id), sublist), bool, params, path)

    def _find(self, kind: str, id: str) -> Json:
        found = self.store.find(id)
        if not found or (found["object"], found["_owner"]) != (kind, self.owner):
            raise Refusal(404, f"No such {kind}: '{id}'", "resource_missing")
        return found

    def _page(self, found: list[Json], passes: lists.Test, params: Json, url: str) -> Json:
        limit = integer("limit", params.get("limit", str(FIRST_PAGE)))
        if not 1 <= limit <= 100:
            raise Refusal(400, "limit must be from 1 to 100", "parameter_invalid_integer")
        backwards = "ending_before" in params
        rest = reversed(found) if backwards else iter(found)
        cursor = params.get("ending_before") or params.get("starting_after")
        # The search for the cursor uses up `rest` as far as the cursor, so the page starts just after it.
        if cursor and not any(each["id"] == cursor for each in rest):
            raise Refusal(400, f"'{cursor}' is not in this list", "resource_missing")
        page = self.store.page(list(itertools.islice(filter(passes, rest), limit + 1)), url, limit)
        if backwards:
            page["data"].reverse()
        return page

    def _expand(self, shown: Any, fields: list[str], holder: str = "") -> None:
        if isinstance(shown, list):
            for each in shown:
                self._expand(each, fields, holder)
            return
        if not fields or shown is None or shown.get("deleted"):
            return
        field, kind = fields[0], shown.get("object", holder)
        if (kind, field) in SUBLISTS and SUBLISTS[kind, field].is_field:
            self._permit(PERMISSIONS.get(SUBLISTS[kind, field].kind, ""))
            shown.setdefault(field, self.store.first_page(shown, field))
        elif field in EXPANDABLE.get(kind, ()):
            if field in shown:
                shown[field] = self._expanded(shown[field])
        elif field not in shown or not isinstance(shown[field], dict | list | None):
            raise Refusal(400, f"{field} cannot be expanded")
        self._expand(shown.get(field), fields[1:], field)

    def _expanded(self, value: Any) -> Any:
        """Put an object in the place of its id, also in a list of ids."""
        if isinstance(value, list):
            return [self._expanded(each) for each in value]
        if not isinstance(value, str):
            return value
        named = self.store.find(value)
        if not named:
            raise Refusal(400, f"'{value}' cannot be expanded: there is no such object")
        self._permit(PERMISSIONS[named["object"]])
        return self.store.show(named)


def _parameters(query: list[tuple[str, str]]) -> Json:
    params: Json = {}
    for name, value in query:
        if array := re.fullmatch(r"(expand|ids|lookup_keys|types)\[\d*]", name):
            params.setdefault(array[1], []).append(value)
        elif not value:
            raise Refusal(400, f"{name} cannot be empty", "parameter_invalid_empty")
        else:
            params[name] = value
    return params


def _allow(params: Json, known: list[str]) -> None:
    if unknown := sorted(params.keys() - known):
        raise Refusal(400, f"Unknown parameter: {unknown[0]}", "parameter_unknown")
