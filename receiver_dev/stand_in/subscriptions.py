"""Subscriptions, their renewals, and the test clocks that bring those about."""

from collections.abc import Collection
from typing import Any

from receiver_dev.stand_in.orders import Orders
from receiver_dev.stand_in.records import Subscription
from receiver_dev.stand_in.shapes import DAY, Json
from receiver_dev.stand_in.store import ENDED, at

DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
Happened = list[tuple[str, Json]]  # Each is an event's type and its object.


class Subscriptions(Orders):
    def subscription(
        self,
        account: str | None = None,
        *,
        status: str = "active",
        items: int = 1,
        quantity: int = 1,
        checkout: bool = True,
        customer: Json | None = None,
        prices: list[Json] | None = None,
        trial_days: int = 0,
        invoiced: bool = False,
        extras: list[Json] | None = None,
        **fields: Any,
    ) -> Subscription:
        """Bought through Checkout, or else made through the API with the account in its metadata.

        With `invoiced` it has a first invoice, which is paid. `extras` are one-time prices on that invoice.
        """
        customer = customer or self.customer()
        prices = prices or [self.price(900, recurring=True, name="Monthly plan") for _ in range(items)]
        now = self.now(customer)
        about = {"customer": customer["id"], "test_clock": customer["test_clock"], "currency": prices[0]["currency"]}
        about |= {"status": status, "created": now, "start_date": now, "billing_cycle_anchor": now + trial_days * DAY}
        if trial_days:
            about |= {"status": "trialing", "trial_start": now, "trial_end": now + trial_days * DAY}
        made = self.add("subscription", **about | fields)
        each = {"subscription": made["id"], "quantity": quantity, "current_period_start": now}
        lines = [
            self.add("subscription_item", price=p, current_period_end=now + (trial_days * DAY or _period(p)), **each)
            for p in prices
        ]
        bought = Subscription(made["id"], made, customer, None, lines, {price["product"] for price in prices})
        if checkout:
            sold = prices + (extras or [])
            bought.session = self._checkout(
                account, customer, sold, quantity, mode="subscription", subscription=made["id"]
            )
        elif account:
            made["metadata"]["account"] = account
        if invoiced or extras:
            bought.invoice = self.invoice(bought, prices=extras, billing_reason="subscription_create")
            self._collect(bought.invoice)
            if bought.session:
                bought.session.update(invoice=bought.invoice["id"])
        return bought

    def cancel(self, subscription: Subscription) -> None:
        now = self.now(subscription.subscription)
        subscription.subscription.update(status="canceled", canceled_at=now, ended_at=now)

    def change_plan(self, subscription: Subscription, price: Json, quantity: int = 1) -> None:
        """Put another price in the place of the first item's. The period starts again if the interval differs."""
        item = subscription.items[0]
        if _period(price) != _period(item["price"]):
            now = self.now(subscription.subscription)
            item.update(current_period_start=now, current_period_end=now + _period(price))
        item.update(price=price, quantity=quantity)
        subscription.products = {each["price"]["product"] for each in subscription.items}

    def pause_collection(self, subscription: Subscription, behavior: str | None = "void") -> None:
        """The status stays as it is. `None` resumes."""
        subscription.subscription.update(pause_collection=behavior and {"behavior": behavior, "resumes_at": None})

    def bounce_first_debit(self, subscription: Subscription) -> Json:
        """The bank returns the first debit. Stripe voids the invoice, which is returned, and the status stays."""
        invoice = self.invoice(subscription, billing_reason="subscription_create")
        self.decline(invoice, final=True)
        self.void(invoice)
        return invoice

    def renew(self, subscription: Subscription, paid: bool = True, only: Collection[str] | None = None) -> list[Json]:
        """End the period, and return the events of that. `only` has the types that an endpoint asks for."""
        happened = self._end_period(subscription, paid)
        return [self.event(name, obj) for name, obj in happened if only is None or name in only]

    def advance(self, clock: Json, seconds: int) -> list[Json]:
        """Move a test clock on, and return the events of the renewals that this brings."""
        until, events = clock["frozen_time"] + seconds, []
        on_it = [self._record(each) for each in self.every("subscription") if each["test_clock"] == clock["id"]]
        while due := [s for s in on_it if s.subscription["status"] not in ENDED and _period_end(s) <= until]:
            first = min(due, key=_period_end)
            clock.update(frozen_time=_period_end(first))
            events += self.renew(first)
        clock.update(frozen_time=until)
        return events

    def _record(self, made: Json) -> Subscription:
        items = self.children(made, "items")
        products = {item["price"]["product"] for item in items}
        return Subscription(made["id"], made, self[made["customer"]], None, items, products)

    def _end_period(self, subscription: Subscription, paid: bool) -> Happened:
        made = subscription.subscription
        if made["cancel_at_period_end"]:
            self.cancel(subscription)
            return [("customer.subscription.deleted", made)]
        for item in self.children(made, "items"):
            start = item["current_period_end"]
            item.update(current_period_start=start, current_period_end=start + _period(item["price"]))
        made.update(status="active")
        behavior = at(made, "pause_collection.behavior")
        invoice = self.invoice(subscription, status="draft" if behavior == "keep_as_draft" else "open")
        happened = [("customer.subscription.updated", made), ("invoice.created", invoice)]
        if behavior == "keep_as_draft":
            return happened
        happened.append(("invoice.finalized", invoice))
        if behavior == "void":
            self.void(invoice)
            return [*happened, ("invoice.voided", invoice)]
        if behavior:
            invoice.update(status="uncollectible", next_payment_attempt=None)
            return [*happened, ("invoice.marked_uncollectible", invoice)]
        if paid:
            return happened + self._collect(invoice)
        made.update(status="past_due")
        self.decline(invoice)
        _, intent = self._open_payment(invoice)
        failed = [("charge.failed", self[intent["latest_charge"]]), ("payment_intent.payment_failed", intent)]
        return [*happened, *failed, ("invoice.payment_failed", invoice)]

    def _collect(self, invoice: Json) -> Happened:
        happened = []
        if invoice["amount_due"]:
            charge = self.pay(invoice)
            happened = [("charge.succeeded", charge), ("payment_intent.succeeded", self[charge["payment_intent"]])]
            happened.append(("invoice_payment.paid", self.children(invoice, "payments")[-1]))
        else:
            self._settle_if_covered(invoice)
        return happened + [(f"invoice.{name}", invoice) for name in ("updated", "paid", "payment_succeeded")]


def _period(price: Json) -> int:
    every = price["recurring"] or {"interval": "month", "interval_count": 1}
    return int(DAYS[every["interval"]] * every["interval_count"] * DAY)


def _period_end(subscription: Subscription) -> int:
    return int(min(item["current_period_end"] for item in subscription.items))
