"""PaymentIntents and their charges, refunds and disputes."""

from collections.abc import Mapping
from typing import Any

from receiver_dev.stand_in.account import Account
from receiver_dev.stand_in.shapes import DAY, Json


class Payments(Account):
    def payment(
        self,
        customer: Json | None = None,
        amount: int = 2000,
        currency: str = "usd",
        delayed: bool = False,
        ids: Mapping[str, str] | None = None,
        *,
        manual: bool = False,
        **fields: Any,
    ) -> tuple[Json, Json]:
        """A PaymentIntent and its charge, with no Checkout. A `manual` one is only authorised."""
        named = {part: {"id": id} for part, id in (ids or {}).items()}
        money = {"amount": amount, "currency": currency, "customer": customer["id"] if customer else None}
        intent = self.add("payment_intent", **money | named.get("intent", {}) | fields)
        charge = self._charge(intent, **named.get("charge", {}))
        if manual:
            intent.update(status="requires_capture", capture_method="manual", amount_capturable=amount)
            charge.update(status="succeeded", paid=True, captured=False)
        elif not delayed:
            self.capture(intent)
        intent.update(fields)
        return intent, charge

    def capture(self, intent: Json, amount: int | None = None, *, by_refund: bool = False) -> Json | None:
        """Take the money. What a partial capture leaves is released, and is no refund.

        API versions before 2025-03-31 release it `by_refund`, which is then returned.
        """
        amount = intent["amount"] if amount is None else amount
        intent.update(status="succeeded", amount_received=amount, amount_capturable=0)
        intent.update(last_payment_error=None, next_action=None)
        charge = self[intent["latest_charge"]]
        charge.update(status="succeeded", paid=True, captured=True, amount_captured=amount)
        self._book(charge, charge["amount"] if by_refund else amount, "charge")
        for session in self.tied("checkout.session", "payment_intent", intent["id"]):
            session.update(payment_status="paid")
        if not by_refund or amount == charge["amount"]:
            return None
        charge.update(_released=charge["amount"] - amount)
        return self._refund(charge, charge["_released"], "partial_capture_reversal")

    def release(self, intent: Json, expired: bool = False) -> None:
        """Cancel an authorisation, or let it run out. Since API version 2025-03-31, neither makes a refund."""
        reason = "expired" if expired else "requested_by_customer"
        intent.update(status="canceled", amount_capturable=0, canceled_at=self.time(), cancellation_reason=reason)

    def refund(self, charge: Json, amount: int | None = None, **fields: Any) -> Json:
        """Refund `amount`, or all that is left, of a charge or of the charge that paid an invoice."""
        if charge["object"] == "invoice":
            charge = self._charge_that_paid(charge)
        left = _refundable(charge)
        amount = left if amount is None else amount
        if not 0 < amount <= left:
            raise ValueError(f"Cannot refund {amount}: {left} is left of {charge['id']}")
        return self._refund(charge, amount, "refund", **fields)

    def fail_refund(self, refund: Json) -> None:
        """The money came back."""
        charge = self[refund["charge"]]
        charge.update(amount_refunded=charge["amount_refunded"] - refund["amount"], refunded=False)
        refund.update(status="failed", failure_reason="expired_or_canceled_card")

    def dispute(self, charge: Json, **fields: Any) -> Json:
        charge.update(disputed=True)
        details: Json = {"due_by": self.time() + 14 * DAY, "has_evidence": False, "past_due": False}
        details |= {"submission_count": 0, "submission_method": "not_submitted", "enhanced_eligibility": {}}
        return self.add("dispute", **_against(charge) | {"evidence_details": details} | fields)

    def _refund(self, charge: Json, amount: int, category: str, **fields: Any) -> Json:
        charge.update(amount_refunded=charge["amount_refunded"] + amount)
        charge.update(refunded=not _refundable(charge))
        refund = self.add("refund", **_against(charge) | {"amount": amount} | fields)
        self._book(refund, -amount, category)
        return refund

    def _book(self, source: Json, amount: int, category: str) -> None:
        """Give a charge or a refund its balance transaction."""
        about = {"source": source["id"], "type": source["object"], "reporting_category": category}
        about |= {"amount": amount, "net": amount, "currency": source["currency"], "_owner": source["_owner"]}
        source.update(balance_transaction=self.add("balance_transaction", **about)["id"])

    def _charge(self, intent: Json, **fields: Any) -> Json:
        """Start an attempt to collect a PaymentIntent."""
        customer = self.find(intent["customer"] or "") or {}
        payer = {name: customer.get(name) for name in ("email", "name", "address", "phone")}
        money = {name: intent[name] for name in ("amount", "currency", "customer", "_owner")}
        charge = self.add("charge", payment_intent=intent["id"], billing_details=payer, **money | fields)
        charge.update(metadata=dict(intent["metadata"]))
        intent.update(status="processing", latest_charge=charge["id"])
        return charge

    def _fail(self, intent: Json, code: str, **details: str) -> None:
        error = {"type": "card_error", "code": code, "charge": intent["latest_charge"]} | details
        intent.update(status="requires_payment_method", last_payment_error=error, next_action=None)
        self[intent["latest_charge"]].update(status="failed", failure_code=code)

    def _charge_that_paid(self, invoice: Json) -> Json:
        for each in self.children(invoice, "payments"):
            if each["status"] == "paid" and each["payment"]["type"] == "payment_intent":
                return self[self[each["payment"]["payment_intent"]]["latest_charge"]]
        raise ValueError(f"No charge has paid {invoice['id']}")


def _refundable(charge: Json) -> int:
    taken = charge["amount_captured"] or charge["amount"]
    return int(taken + charge.get("_released", 0) - charge["amount_refunded"])


def _against(charge: Json) -> Json:
    return {"charge": charge["id"]} | {
        name: charge[name] for name in ("payment_intent", "amount", "currency", "_owner")
    }
