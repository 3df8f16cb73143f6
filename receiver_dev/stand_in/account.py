"""What a Stripe account has before it sells anything, and its events.

Objects are plain dicts: change one, and the API says so from then on. Each of `Account`, `Payments`, `Invoices`,
`Settlements`, `Orders` and `Subscriptions` builds on the one before it.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import stripe

from receiver_dev.stand_in.api import PERMISSIONS
from receiver_dev.stand_in.shapes import DAY, Json
from receiver_dev.stand_in.store import Store


class Account(Store):
    """Further keyword arguments become fields of the object that is made."""

    @contextlib.contextmanager
    def connected(self, account_id: str = "acct_connected") -> Iterator[str]:
        """What is made inside belongs to a connected account, and is found only with its `Stripe-Account` header."""
        before, self.owner = self.owner, account_id
        try:
            yield account_id
        finally:
            self.owner = before

    @contextlib.contextmanager
    def ago(self, seconds: int) -> Iterator[None]:
        """What happens inside is dated that long ago."""
        before, self.behind = self.behind, seconds
        try:
            yield
        finally:
            self.behind = before

    def event(self, event_type: str, obj: Json, thin: bool = False, **fields: Any) -> Json:
        """The body of a webhook, with the object as it is now. A thin event only names it, and is not listed."""
        owner = obj["_owner"]
        if thin:
            return self._thin(event_type, obj, owner, self.time(), fields)
        envelope = {"type": event_type, "api_version": stripe.api_version, "data": {"object": self.show(obj)}}
        envelope |= {"account": owner} if owner else {}
        return dict(self.show(self.add("event", _owner=owner, **envelope | fields)))

    def thin(self, event: Json, **fields: Any) -> Json:
        """The body of a snapshot event's thin twin."""
        fields = {"snapshot_event": event["id"]} | fields
        return self._thin(
            f"v1.{event['type']}", event["data"]["object"], event.get("account"), event["created"], fields
        )

    def _thin(self, event_type: str, obj: Json, owner: str | None, created: float, fields: Json) -> Json:
        related = {"id": obj["id"], "type": obj["object"], "url": f"{PERMISSIONS[obj['object']]}/{obj['id']}"}
        about = {"type": event_type, "context": owner, "related_object": related}
        about["created"] = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(created))
        body = dict(self.show(self.add("v2.core.event", _owner=owner, **about | fields)))
        del body["snapshot_event"]  # Stripe names the twin only in the event that is fetched, not in the delivery.
        return body

    def webhook_endpoint(self, url: str, **fields: Any) -> Json:
        return self.add("webhook_endpoint", url=url, **fields)

    def customer(self, **fields: Any) -> Json:
        return self.add("customer", **{"email": f"buyer-{self.token(8)}@example.com"} | fields)

    def card(self, customer: Json, default_of: Json | None = None) -> Json:
        """Attach a card. It becomes the default of `default_of`, which is the customer or a subscription."""
        details = {"email": customer["email"], "name": customer["name"]}
        card = self.add("payment_method", customer=customer["id"], billing_details=details)
        if default_of:
            settings = default_of["invoice_settings"] if default_of["object"] == "customer" else default_of
            settings.update(default_payment_method=card["id"])
        return card

    def test_clock(self, **fields: Any) -> Json:
        now = self.time()
        return self.add("test_helpers.test_clock", **{"frozen_time": now, "deletes_after": now + 30 * DAY} | fields)

    def now(self, obj: Json) -> int:
        """The time as a customer, subscription or invoice knows it, which is its test clock's if it has one."""
        return int(self[obj["test_clock"]]["frozen_time"] if obj.get("test_clock") else self.time())

    def product(self, **fields: Any) -> Json:
        return self.add("product", **{"updated": self.time()} | fields)

    def feature(self, product: Json, lookup_key: str) -> Json:
        """Attach an Entitlements feature. To detach it, `remove` what this returns."""
        known = (each for each in self.every("entitlements.feature") if each["lookup_key"] == lookup_key)
        feature = next(known, None) or self.add("entitlements.feature", lookup_key=lookup_key, name=lookup_key)
        return self.add("product_feature", _product=product["id"], entitlement_feature=feature)

    def price(
        self,
        amount: int = 2000,
        currency: str = "usd",
        recurring: bool = False,
        *,
        product: Json | None = None,
        lookup_key: str | None = None,
        interval: str | None = None,
        interval_count: int = 1,
        **fields: Any,
    ) -> Json:
        """A price of `product`. Without one, a product is made, and the further fields are the product's."""
        if product is None:
            product, fields = self.product(**fields), {}
        about: Json = {"product": product["id"], "unit_amount": amount, "currency": currency, "lookup_key": lookup_key}
        if recurring or interval:
            every = {"interval": interval or "month", "interval_count": interval_count, "usage_type": "licensed"}
            about |= {"type": "recurring", "recurring": every}
        return self.add("price", **about | fields)
