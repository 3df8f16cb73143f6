"""The lists that a reconcile reads from Stripe, and how each listed object becomes a row without a read of its own."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from processors.billing import settings
from processors.billing.ledger import locks
from processors.billing.ledger.records import Dispute, Order, version_at
from processors.billing.stripe import convert, invoices, payments, subscriptions
from processors.billing.stripe.client import Api
from processors.billing.stripe.convert import id_of
from processors.billing.stripe.reader import Reader
from receiver.payloads import Json

DISPUTE_FIELDS = ("status", "amount", "reason", "evidence_due_by")


@dataclass(frozen=True)
class PricesOnce(Api):
    """Asks only once about each product and price, which many of a page's objects share."""

    seen: dict[str, Json] = field(default_factory=dict)

    def get(self, path: str, **params: Any) -> Json:
        if not path.startswith(("products", "prices")):
            return super().get(path, **params)
        if (key := json.dumps([path, params])) not in self.seen:
            self.seen[key] = super().get(path, **params)
        return self.seen[key]


class Listing(NamedTuple):
    path: str
    params: Json
    add: Callable[[Reader, Json], object]


@dataclass
class Listings:
    api: Api
    orders: bool
    invoices: bool
    lacks_test_clocks: bool = False
    _in_checkout: set[str | None] = field(default_factory=set)  # These subscriptions and payments came with a session.
    _refunds: dict[str | None, list[Json]] = field(default_factory=lambda: defaultdict(list))
    _refunds_listed_at: datetime | None = None

    def __iter__(self) -> Iterator[Listing]:
        """Sessions come first, because they name the accounts, and a purchase comes before its invoices."""
        expand = (
            [*payments.SESSION_EXPAND, "line_items"] if self.orders or self.invoices else ["customer", "subscription"]
        )
        yield Listing("checkout/sessions", {"status": "complete", "expand": _listed(*expand)}, self._session)
        # Stripe's lists leave out whatever is on a test clock, unless they are asked for that clock or customer.
        clocks = [{"test_clock": each["id"]} for each in self._test_clocks()]
        for clock in [{}, *clocks]:
            yield Listing(
                "subscriptions", {"status": "all", "expand": _listed("customer"), **clock}, self._subscription
            )
        if self.orders:
            yield Listing("payment_intents", {"expand": _listed(*payments.INTENT_EXPAND)}, self._intent)
        if self.invoices:
            on_clocks = [{"customer": each["id"]} for clock in clocks for each in self.api.all("customers", **clock)]
            for whose in [{}, *on_clocks]:
                yield Listing("invoices", {"expand": _listed("customer", "payments"), **whose}, self._invoice)
        if self.orders:
            yield Listing("disputes", {}, _dispute)
        for clock in [{}, *clocks]:
            yield Listing("customers", clock, Reader.add_customer)

    def _test_clocks(self) -> list[Json]:
        clocks = [] if settings.current().live else self.api.if_allowed("test_helpers/test_clocks")
        self.lacks_test_clocks = clocks is None
        return clocks or []

    def _session(self, reader: Reader, found: Json) -> None:
        self._in_checkout |= {id_of(found.get("payment_intent")), id_of(found.get("subscription"))}
        if found.get("subscription") or self.orders or (self.invoices and found.get("invoice")):
            payments.add_session(reader, found)

    def _subscription(self, reader: Reader, found: Json) -> None:
        if found["id"] not in self._in_checkout:
            subscriptions.add(reader, found, seek_session=False)

    def _intent(self, reader: Reader, found: Json) -> None:
        if payments.names_its_prices(found) and found["id"] not in self._in_checkout:
            known = Order.where(reader.db, Order.table.c.payment_intent_id == found["id"])
            if all(each.id == found["id"] for each in known):  # Otherwise it is a Checkout's, from an earlier run.
                payments.add_intent(reader, found)

    def _invoice(self, reader: Reader, found: Json) -> None:
        if not self._refunds_listed_at:
            self._refunds_listed_at = locks.now(reader.db)
            for each in self.api.all("refunds"):
                self._refunds[each.get("payment_intent") or each.get("charge")].append(each)
        version, paid = version_at(self._refunds_listed_at), convert.payments_of(found, "paid")
        invoices.add(reader, found, {each: [convert.refunded(self._refunds.get(each, [])), version] for each in paid})


def _listed(*paths: str) -> list[str]:
    return [f"data.{path}" for path in paths]


def _dispute(reader: Reader, found: Json) -> None:
    """A listed dispute does not say what was paid for, so one that is new or has changed is read with its payment."""
    stored, listed = Dispute.get(reader.db, found["id"]), convert.dispute(found, reader.origin, customer_id=None)
    if stored and all(getattr(stored, name) == getattr(listed, name) for name in DISPUTE_FIELDS):
        reader.add(stored, found)
    else:
        payments.fetch_payment_of(reader, found, is_disputed=True)
