"""The lists that a reconcile reads from Stripe, and how each listed object is stored without a read of its own."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from processors.billing import settings
from processors.billing.objects import customer, dispute, invoice, order, payment, refund, subscription
from processors.billing.objects.customer import Customer
from processors.billing.objects.dispute import Dispute
from processors.billing.objects.invoice import Invoice
from processors.billing.objects.order import Order
from processors.billing.objects.record import Row, id_of
from processors.billing.objects.subscription import Subscription
from processors.billing.run import Run
from processors.billing.stripe import answers
from processors.billing.stripe.answers import Answer
from processors.billing.stripe.client import Api, StripeRefused
from receiver.database.engine import database
from receiver.payloads import Json, cleaned

DISPUTE_FIELDS = ("status", "amount", "reason", "evidence_due_by")


class Target(NamedTuple):
    """The row that a listed object stands for, and the function that stores it."""

    of: type[Row]
    id: str
    store: Callable[[Run, Answer], object]


class Listing(NamedTuple):
    path: str
    params: Json
    target: Callable[[Json], Target | None]


@dataclass
class Plan:
    api: Api
    orders: bool
    invoices: bool
    paid_in_checkout: set[str | None] = field(default_factory=set)
    lacks_test_clocks: bool = False

    def listings(self) -> Iterator[Listing]:
        """Sessions come first, because they name the accounts, and a purchase comes before its invoices."""
        expand = ["data.customer", "data.subscription"]
        expand += ["data.payment_intent", "data.line_items"] if self.orders or self.invoices else []
        yield Listing("checkout/sessions", {"status": "complete", "expand": expand}, self._session)
        # Stripe's lists leave out whatever is on a test clock, unless they are asked for that clock or customer.
        clocks = [{"test_clock": each["id"]} for each in self._test_clocks()]
        for clock in [{}, *clocks]:
            yield Listing("subscriptions", {"status": "all", "expand": ["data.customer"], **clock}, _subscription)
        if self.orders:
            yield Listing("payment_intents", {"expand": ["data.customer", "data.latest_charge"]}, self._intent)
        if self.invoices:
            on_clocks = [{"customer": each["id"]} for clock in clocks for each in self.api.all("customers", **clock)]
            for whose in [{}, *on_clocks]:
                yield Listing("invoices", {"expand": ["data.customer", "data.payments"], **whose}, self._invoice)
        if self.orders:
            yield Listing("disputes", {}, lambda listed: Target(Dispute, listed["id"], _store_dispute))
        for clock in [{}, *clocks]:
            yield Listing("customers", clock, lambda listed: Target(Customer, listed["id"], customer.apply))

    def _test_clocks(self) -> list[Json]:
        try:
            return [] if settings.current().live else self.api.all("test_helpers/test_clocks")
        except StripeRefused as error:
            if error.status != 403:
                raise
            self.lacks_test_clocks = True
            return []

    @functools.cached_property
    def refunds(self) -> tuple[datetime, dict[str | None, list[Json]]]:
        """This has when all refunds were listed, and each payment's."""
        with database().connect() as db:
            began_at = answers.now(db)
        found = defaultdict(list)
        for each in cleaned(self.api.all("refunds")):
            found[each.get("payment_intent") or each.get("charge")].append(each)
        return began_at, found

    def _session(self, listed: Json) -> Target | None:
        self.paid_in_checkout.add(id_of(listed.get("payment_intent")))
        if listed.get("subscription"):
            return Target(Subscription, listed["subscription"]["id"], _store_subscription_of)
        if listed["mode"] == "payment" and (self.orders or (self.invoices and listed.get("invoice"))):
            return Target(Order, listed["id"], self._store_session)
        return None

    def _store_session(self, run: Run, answer: Answer) -> None:
        session, page = answer.data, answer.data["line_items"]
        path = f"checkout/sessions/{session['id']}/line_items"
        items = cleaned(run.api.all(path)) if page["has_more"] else page["data"]
        self._store_order(run, answer, session, session["payment_intent"], items)

    def _intent(self, listed: Json) -> Target | None:
        if not order.is_order(listed) or listed["id"] in self.paid_in_checkout:
            return None
        return Target(Order, listed["id"], self._store_intent)

    def _store_intent(self, run: Run, answer: Answer) -> None:
        intent = answer.data
        known = Order.where(run.db, Order.table.c.payment_intent_id == intent["id"])
        if all(each.id == intent["id"] for each in known):  # Otherwise it is a Checkout's, from before an interruption.
            self._store_order(run, answer, None, intent, order.read_items(run.api, intent, next(iter(known), None)))

    def _store_order(
        self, run: Run, answer: Answer, session: Json | None, intent: Json | None, items: list[Json]
    ) -> None:
        listed_at, refunds = self.refunds
        its_refunds = refunds.get(intent["id"], []) if intent else []
        found = {"session": session, "paid": intent, "items": items, "refunds": its_refunds, "disputes": []}
        payment.apply(run, Answer(found, min(listed_at, answer.began_at)))

    def _invoice(self, listed: Json) -> Target | None:
        return None if listed["status"] == "draft" else Target(Invoice, listed["id"], self._store_invoice)

    def _store_invoice(self, run: Run, answer: Answer) -> None:
        listed_at, refunds = self.refunds
        refunded = {
            paid: [refund.total(list(map(refund.from_stripe, refunds.get(paid, [])))), answers.version_at(listed_at)]
            for paid in invoice.payments_of(answer.data, "paid")
        }
        invoice.apply(run, answer, refunded)


def _subscription(listed: Json) -> Target:
    return Target(Subscription, listed["id"], functools.partial(subscription.apply, seek_session=False))


def _store_subscription_of(run: Run, answer: Answer) -> None:
    found = answer.data["subscription"] | {"customer": answer.data["customer"]}
    subscription.apply(run, Answer(found, answer.began_at), answer.data, seek_session=False)


def _store_dispute(run: Run, answer: Answer) -> None:
    """A listed dispute does not say what was paid for, so one that is new or has changed is read with its payment."""
    stored, listed = Dispute.get(run.db, answer.data["id"]), dispute.from_stripe(answer.data)
    if not (stored and stored.read_at) or any(
        getattr(stored, name) != getattr(listed, name) for name in DISPUTE_FIELDS
    ):
        payment.sync(run, payment.ref_of(answer.data))
