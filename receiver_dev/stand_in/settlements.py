"""What becomes of an open invoice: attempts to collect it, payments of every kind, and credit notes."""

from receiver_dev.stand_in.invoices import Invoices
from receiver_dev.stand_in.shapes import DAY, Json


class Settlements(Invoices):
    def pay(self, invoice: Json) -> Json:
        """Pay what remains, or let a debit clear. Returns the charge, which only an invoice payment ties to it."""
        payment, intent = self._open_payment(invoice)
        if intent["status"] != "processing":
            self._charge(intent)
        self.capture(intent)
        self._receive(invoice, payment)
        return self[intent["latest_charge"]]

    def pay_part(self, invoice: Json, amount: int) -> Json:
        """Attach a payment that was made apart from the invoice, and return its charge."""
        intent, charge = self.payment(self[invoice["customer"]], amount, invoice["currency"])
        self._receive(invoice, self._invoice_payment(invoice, intent, is_default=False, amount_requested=amount))
        return charge

    def pay_from_balance(self, invoice: Json, amount: int | None = None) -> None:
        """The customer's credit lowers `amount_due`, and is no payment."""
        invoice.update(starting_balance=-(invoice["amount_remaining"] if amount is None else amount))
        self._follow_amounts(invoice)

    def pay_out_of_band(self, invoice: Json) -> Json:
        """Mark an invoice as paid, as for a cheque. Returns the invoice payment, which has a record and no charge."""
        amount = invoice["amount_remaining"]
        whole, nothing = ({"currency": invoice["currency"], "value": value} for value in (amount, 0))
        amounts = dict.fromkeys(("amount", "amount_guaranteed", "amount_requested"), whole)
        amounts |= dict.fromkeys(("amount_authorized", "amount_canceled", "amount_failed", "amount_refunded"), nothing)
        record = self.add("payment_record", _owner=invoice["_owner"], **amounts)
        payment = self._invoice_payment(invoice, record, is_default=False, amount_requested=amount)
        invoice.update(amount_paid_off_stripe=amount)
        self._receive(invoice, payment)
        return payment

    def debit(self, invoice: Json) -> Json:
        """Start a bank debit, which `pay` or `decline` ends. Returns the PaymentIntent."""
        _, intent = self._open_payment(invoice)
        self._charge(intent)
        invoice.update(next_payment_attempt=None)
        return intent

    def decline(self, invoice: Json, code: str = "insufficient_funds", final: bool = False) -> None:
        """The bank declines the present attempt, with this decline code. After a `final` one, no other is planned."""
        _, intent = self._open_payment(invoice)
        if intent["status"] != "processing":
            self._charge(intent)
        self._fail(intent, "card_declined", decline_code=code)
        invoice.update(next_payment_attempt=None if final else self.now(invoice) + 3 * DAY)

    def require_action(self, invoice: Json) -> Json:
        """The bank wants the customer to confirm, as for 3-D Secure. Returns the PaymentIntent."""
        _, intent = self._open_payment(invoice)
        intent.update(status="requires_action", next_action={"type": "use_stripe_sdk"}, last_payment_error=None)
        return intent

    def void(self, invoice: Json) -> None:
        invoice.update(status="void", next_payment_attempt=None, auto_advance=False)
        invoice["status_transitions"].update(voided_at=self.now(invoice))
        self._cancel_open_payments(invoice, "void_invoice")

    def credit(self, invoice: Json, amount: int | None = None, *, refund: int = 0, out_of_band: int = 0) -> Json:
        """Issue a credit note for `amount`, or for all that has not been credited.

        It first lowers what is owed, and Stripe calls an invoice paid once that is nothing. Of the rest, `refund` is
        refunded, `out_of_band` is given back in some other way, and what is left goes to the customer's balance.
        """
        credited = invoice["pre_payment_credit_notes_amount"] + invoice["post_payment_credit_notes_amount"]
        amount = invoice["total"] - credited if amount is None else amount
        before = min(amount, invoice["amount_remaining"])
        after = amount - before
        if not 0 < amount <= invoice["total"] - credited or refund + out_of_band > after:
            raise ValueError(f"Cannot credit {invoice['id']} with {amount}, and give {refund + out_of_band} of it back")
        about = {name: invoice[name] for name in ("customer", "currency", "_owner")}
        about |= dict.fromkeys(("amount", "subtotal", "total"), amount)
        about |= {"pre_payment_amount": before, "post_payment_amount": after, "out_of_band_amount": out_of_band or None}
        about |= {"type": "mixed" if before and after else "pre_payment" if before else "post_payment"}
        note = self.add("credit_note", invoice=invoice["id"], number=f"{invoice['number']}-CN", **about)
        self.add("credit_note_line_item", _note=note["id"], amount=amount, _owner=invoice["_owner"])
        if refund:
            made = self.refund(invoice, refund)
            note["refunds"].append({"type": "refund", "refund": made["id"], "amount_refunded": refund})
        if to_balance := after - refund - out_of_band:
            self[invoice["customer"]]["balance"] -= to_balance
            note.update(customer_balance_transaction=f"cbtxn_{self.token()}")
        invoice["pre_payment_credit_notes_amount"] += before
        invoice["post_payment_credit_notes_amount"] += after
        self._follow_amounts(invoice)
        return note

    def void_credit(self, note: Json) -> None:
        """Stripe voids a credit note only while its invoice is open."""
        invoice = self[note["invoice"]]
        if invoice["status"] != "open":
            raise ValueError(f"{invoice['id']} is not open")
        note.update(status="void", voided_at=self.now(invoice))
        invoice["pre_payment_credit_notes_amount"] -= note["pre_payment_amount"]
        self._follow_amounts(invoice)

    def _receive(self, invoice: Json, payment: Json) -> None:
        paid_at = {"canceled_at": None, "paid_at": self.now(invoice)}
        payment.update(status="paid", amount_paid=payment["amount_requested"], status_transitions=paid_at)
        invoice.update(amount_paid=invoice["amount_paid"] + payment["amount_paid"])
        invoice.update(amount_remaining=max(invoice["amount_due"] - invoice["amount_paid"], 0))
        self._settle_if_covered(invoice)

    def _follow_amounts(self, invoice: Json) -> None:
        self._work_out_what_is_owed(invoice)
        self._settle_if_covered(invoice)

    def _settle_if_covered(self, invoice: Json) -> None:
        """Mark an invoice as paid if nothing remains. Otherwise its own PaymentIntent asks for what does."""
        if invoice["amount_remaining"]:
            self._open_payment(invoice)
        elif invoice["status"] != "paid":
            invoice.update(status="paid", next_payment_attempt=None, auto_advance=False)
            invoice["status_transitions"].update(paid_at=self.now(invoice))
            self._cancel_open_payments(invoice, "automatic")

    def _cancel_open_payments(self, invoice: Json, reason: str) -> None:
        now = self.now(invoice)
        for payment in self._open_payments(invoice):
            payment.update(status="canceled", status_transitions={"canceled_at": now, "paid_at": None})
            intent = self[payment["payment"]["payment_intent"]]
            intent.update(status="canceled", canceled_at=now, cancellation_reason=reason)
