"""Purchases through Checkout."""

from collections.abc import Mapping
from typing import Any

from receiver_dev.stand_in.invoices import TOTALS
from receiver_dev.stand_in.records import Order
from receiver_dev.stand_in.settlements import Settlements
from receiver_dev.stand_in.shapes import ADDRESS, DAY, Json


class Orders(Settlements):
    def order(
        self,
        account: str | None = None,
        *,
        amount: int = 2000,
        currency: str = "usd",
        items: int = 1,
        quantity: int = 1,
        shippable: bool | None = None,
        delayed: bool = False,
        manual: bool = False,
        invoiced: bool = False,
        guest: bool = False,
        customer: Json | None = None,
        prices: list[Json] | None = None,
        ids: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> Order:
        """A completed Checkout. `amount=0` is free. `ids` may name the "session", "intent" and "charge"."""
        if invoiced and (guest or delayed or manual):
            raise ValueError("The stand-in invoices only an order that a customer has paid at once")
        named = {part: {"id": id} for part, id in (ids or {}).items()}
        customer = None if guest else customer or self.customer()
        prices = prices or [
            self.price(amount // items // quantity, currency, shippable=shippable) for _ in range(items)
        ]
        session = self._checkout(account, customer, prices, quantity, **named.get("session", {}))
        session.update(amount_total=amount, amount_subtotal=amount, currency=currency)
        if shippable:
            session["collected_information"]["shipping_details"] = {"name": "Robin Buyer", "address": dict(ADDRESS)}
        intent = charge = None
        if amount:
            intent, charge = self.payment(customer, amount, currency, delayed, ids, manual=manual)
            session.update(payment_intent=intent["id"], payment_status="unpaid" if delayed or manual else "paid")
        else:
            session.update(payment_status="no_payment_required")
        invoice = self._invoice_after_checkout(session, intent) if invoiced else None
        session.update(fields)
        lines, products = self.children(session, "line_items"), {price["product"] for price in prices}
        return Order(session["id"], session, customer, intent, charge, lines, products, invoice)

    def clear(self, order: Order, succeeded: bool = True) -> None:
        """The bank answers on a delayed payment."""
        if not order.intent:
            raise ValueError("A free order has no payment to clear")
        if succeeded:
            self.capture(order.intent)
        else:
            self._fail(order.intent, "insufficient_funds")

    def _checkout(
        self, account: str | None, customer: Json | None, prices: list[Json], quantity: int, **fields: Any
    ) -> Json:
        buyer = customer or {"id": None, "email": "guest@example.com", "name": "Passing Guest"}
        total = sum(price["unit_amount"] or 0 for price in prices) * quantity
        about = {"client_reference_id": account, "customer": buyer["id"], "expires_at": self.time() + DAY}
        about |= {"amount_total": total, "amount_subtotal": total, "currency": prices[0]["currency"]}
        about["customer_details"] = {"email": buyer["email"], "name": buyer["name"], "address": None, "phone": None}
        session = self.add("checkout.session", **about | fields)
        for price in prices:
            cost = (price["unit_amount"] or 0) * quantity
            item = self.add("item", _session=session["id"], price=price, quantity=quantity, currency=price["currency"])
            item.update(description=self[price["product"]]["name"], amount_total=cost, amount_subtotal=cost)
        return session

    def _invoice_after_checkout(self, session: Json, intent: Json | None) -> Json:
        """With `invoice_creation`, the invoice repeats the session's items and shares its PaymentIntent."""
        invoice = self._draft(self[session["customer"]], currency=session["currency"], attempt_count=0)
        for item in self.children(session, "line_items"):
            self.line(invoice, item["price"], quantity=item["quantity"])
        invoice.update(dict.fromkeys(TOTALS, session["amount_total"]))
        if intent:
            self._receive(invoice, self._invoice_payment(invoice, intent))
        else:
            self._settle_if_covered(invoice)
        session.update(invoice=invoice["id"], invoice_creation={"enabled": True, "invoice_data": {}})
        return invoice
