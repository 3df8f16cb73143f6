"""Adyen's standard webhooks, in which each item of the batch carries its own signature."""

import json

from receiver.sources import batches, places
from receiver.sources.request import Rejected, Request
from receiver.sources.schemes.signed import Signed
from receiver.sources.unverified import require_few_values

ITEMS = "notificationItems"


class Adyen(Signed):
    def verify_request(self, request: Request, secret: str) -> bool:
        require_few_values(request)
        # The items are cut out just as they will be for storing, so that none can be stored unverified.
        items = batches.split(request.body, f"body:{ITEMS}")
        if not items:
            raise Rejected("unsigned")
        return all(Signed.verify_request(self, request.with_body(item), secret) for item in items)

    def sign_request(self, request: Request, secret: str, event_id: str) -> Request:
        items = map(request.with_body, batches.split(request.body, f"body:{ITEMS}") or [])
        signed = [Signed.sign_request(self, item, secret, event_id).payload for item in items]
        return request.with_body(json.dumps(places.with_value(request.payload, ITEMS, signed)).encode())
