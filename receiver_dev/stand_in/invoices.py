"""Invoices, their lines and what they ask for. To edit an open one, update it or add a line."""

import math
from typing import Any

from receiver_dev.stand_in.payments import Payments
from receiver_dev.stand_in.records import Subscription
from receiver_dev.stand_in.shapes import DAY, Json, unset
from receiver_dev.stand_in.store import at

SUMS = ("subtotal", "subtotal_excluding_tax", "total", "total_excluding_tax")
TOTALS = ("amount_due", "amount_remaining", *SUMS)


class Invoices(Payments):
    def invoice(
        self, of: Subscription | Json, amount: int | None = None, *, prices: list[Json] | None = None, **fields: Any
    ) -> Json:
        """An open invoice whose first attempt has failed: a subscription's renewal, or a customer's one-off.

        Each of `prices` is a one-time line. The invoice asks for `amount`, or else for the sum of its lines.
        """
        invoice = self._draft(of, **fields)
        if isinstance(of, Subscription):
            for item in self.children(of.subscription, "items"):
                self._item_line(invoice, item, trial=of.subscription["status"] == "trialing")
        elif not prices:
            self.line(invoice, amount=900 if amount is None else amount)
        for price in prices or []:
            self.line(invoice, price)
        invoice.update({} if amount is None else dict.fromkeys(TOTALS, amount), **fields)
        if invoice["status"] == "open" and invoice["amount_due"]:
            self._open_payment(invoice)
        return invoice

    def line(
        self,
        invoice: Json,
        price: Json | None = None,
        *,
        quantity: int = 1,
        amount: int | None = None,
        proration: bool = False,
        **fields: Any,
    ) -> Json:
        """Add a one-time line or a proration. A line without a price needs an `amount`."""
        if amount is None:
            if not price:
                raise ValueError("A line needs a price or an amount")
            amount = price["unit_amount"] * quantity
        details = {"invoice_item": f"ii_{self.token()}", "proration": proration}
        details["subscription"] = at(invoice, "parent.subscription_details.subscription")
        about: Json = {"invoice": invoice["id"], "currency": invoice["currency"], "_owner": invoice["_owner"]}
        about |= {"amount": amount, "subtotal": amount, "quantity": quantity}
        about |= {"parent": _parent("invoice_item_details", details)}
        about |= {"period": dict.fromkeys(("start", "end"), self.now(invoice))}
        if price:
            sold = {"price": price["id"], "product": price["product"]}
            about |= {"pricing": {"type": "price_details", "price_details": sold}}
            about |= {"description": at(self.find(price["product"]), "name")}
        self._raise(invoice, amount, *SUMS)
        return self.add("line_item", **about | fields)

    def discount(self, line: Json, amount: int) -> None:
        """Take a coupon's `amount` off a line, whose own `amount` stays as it is."""
        invoice = self[line["invoice"]]
        discount = self.add("discount", start=self.now(invoice), invoice=invoice["id"], _owner=invoice["_owner"])
        taken = {"amount": amount, "discount": discount["id"]}
        line["discount_amounts"].append(taken)
        line["pretax_credit_amounts"].append(taken | {"type": "discount"})
        invoice["discounts"].append(discount["id"])
        invoice["total_discount_amounts"].append(taken)
        invoice["total_pretax_credit_amounts"].append(taken | {"type": "discount"})
        self._raise(invoice, -amount, "total", "total_excluding_tax")

    def tax(self, line: Json, amount: int, inclusive: bool = False) -> None:
        """Tax a line, after its discounts. Inclusive tax is part of the line's `amount`, and not of its `subtotal`."""
        invoice = self[line["invoice"]]
        if inclusive:
            line.update(subtotal=line["subtotal"] - amount)
            self._raise(invoice, -amount, "subtotal_excluding_tax", "total_excluding_tax")
        else:
            self._raise(invoice, amount, "total")
        taxable = line["subtotal"] - sum(each["amount"] for each in line["discount_amounts"])
        tax = {"amount": amount, "taxable_amount": taxable, "tax_behavior": "inclusive" if inclusive else "exclusive"}
        tax |= {"type": "tax_rate_details", "taxability_reason": "standard_rated"}
        line["taxes"].append(tax)
        invoice["total_taxes"].append(tax)

    def lines(self, invoice: Json) -> list[Json]:
        return self.children(invoice, "lines")

    def fail_finalization(self, of: Subscription | Json) -> Json:
        """A draft that Stripe cannot finalise, because it cannot tell where to tax the customer."""
        error = {"type": "invalid_request_error", "code": "customer_tax_location_invalid"}
        error |= {"message": "The customer's location is not recognised."}
        unsent = unset("hosted_invoice_url invoice_pdf next_payment_attempt number")
        invoice = self.invoice(of, status="draft", attempt_count=0, attempted=False, **unsent)
        invoice.update(last_finalization_error=error)
        invoice.update(automatic_tax={"enabled": True, "status": "requires_location_inputs"})
        return invoice

    def _raise(self, invoice: Json, amount: int, *totals: str) -> None:
        """Add to these totals, and to what is owed if the total is among them."""
        invoice.update({name: invoice[name] + amount for name in totals})
        self._work_out_what_is_owed(invoice)

    def _work_out_what_is_owed(self, invoice: Json) -> None:
        from_balance = invoice["ending_balance"] - invoice["starting_balance"]
        due = max(invoice["total"] - from_balance - invoice["pre_payment_credit_notes_amount"], 0)
        invoice.update(amount_due=due, amount_remaining=max(due - invoice["amount_paid"], 0))

    def _draft(self, of: Subscription | Json, **fields: Any) -> Json:
        """An invoice with no lines yet."""
        customer = of.customer if isinstance(of, Subscription) else of
        now = self.now(customer)
        about = {"customer": customer["id"], "customer_email": customer["email"], "customer_name": customer["name"]}
        about |= {"test_clock": customer["test_clock"], "_owner": customer["_owner"], "created": now}
        about |= {"period_start": now, "period_end": now, "next_payment_attempt": now + 3 * DAY}
        about |= {"number": self.token(8).upper(), "hosted_invoice_url": "https://invoices.example.com/pay"}
        about |= {"invoice_pdf": f"https://invoices.example.com/{about['number']}.pdf"} | dict.fromkeys(TOTALS, 0)
        if isinstance(of, Subscription):
            details = {"subscription": of.id, "metadata": dict(of.subscription["metadata"])}
            about["parent"] = {"type": "subscription_details", "subscription_details": details, "quote_details": None}
            about |= {"billing_reason": "subscription_cycle", "currency": of.subscription["currency"]}
        invoice = self.add("invoice", **about | fields)
        invoice["status_transitions"].update(finalized_at=None if invoice["status"] == "draft" else now)
        if isinstance(of, Subscription):
            of.subscription.update(latest_invoice=invoice["id"])
        return invoice

    def _item_line(self, invoice: Json, item: Json, trial: bool) -> None:
        details = {"subscription": item["subscription"], "subscription_item": item["id"], "invoice_item": None}
        parent = _parent("subscription_item_details", details | {"proration": False})
        period = {"start": item["current_period_start"], "end": item["current_period_end"]}
        quantity = item.get("quantity") or 0  # A metered item has no quantity.
        pack = at(item, "price.transform_quantity.divide_by") or 1
        amount = 0 if trial else (item["price"]["unit_amount"] or 0) * math.ceil(quantity / pack)
        self.line(invoice, item["price"], quantity=quantity, amount=amount, parent=parent, period=period)

    def _open_payments(self, invoice: Json) -> list[Json]:
        return [each for each in self.children(invoice, "payments") if each["status"] == "open"]

    def _open_payment(self, invoice: Json) -> tuple[Json, Json]:
        """The payment and the PaymentIntent that Stripe makes when it finalises an invoice, for what is now due."""
        if waiting := self._open_payments(invoice):
            payment, intent = waiting[0], self[waiting[0]["payment"]["payment_intent"]]
        else:
            intent = self.add("payment_intent", **{name: invoice[name] for name in ("customer", "currency", "_owner")})
            intent.update(payment_details={"customer_reference": None, "order_reference": invoice["id"]})
            payment = self._invoice_payment(invoice, intent)
        intent.update(amount=invoice["amount_remaining"])
        payment.update(amount_requested=invoice["amount_remaining"])
        return payment, intent

    def _invoice_payment(self, invoice: Json, means: Json, **fields: Any) -> Json:
        """Tie a PaymentIntent or a payment record to an invoice."""
        about = {"invoice": invoice["id"], "currency": invoice["currency"], "amount_requested": invoice["amount_due"]}
        paid_by = {"type": means["object"], means["object"]: means["id"]}
        return self.add("invoice_payment", payment=paid_by, _owner=invoice["_owner"], **about | fields)


def _parent(kind: str, details: Json) -> Json:
    return {"type": kind, "invoice_item_details": None, "subscription_item_details": None, kind: details}
