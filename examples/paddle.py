"""Gives access for Paddle's subscriptions. It follows Paddle's API specification, and has not run against Paddle.

Open Checkout with `customData: {account: …}`, and give each product `custom_data: {features: "api, sso"}`.
Set PADDLE_WEBHOOK_SECRET, PADDLE_API_KEY and PROCESSORS=paddle; for a sandbox, PADDLE_API_BASE too.
"""

import os

import requests

from processors.billing import end_grant, set_grant
from receiver import DoNotRetry, RetryLater, on


def fetch(path):
    url = os.environ.get("PADDLE_API_BASE", "https://api.paddle.com") + path
    headers = {"Authorization": f"Bearer {os.environ['PADDLE_API_KEY']}", "Paddle-Version": "1"}
    reply = requests.get(url, headers=headers, timeout=10)
    if reply.status_code == 429 or reply.status_code >= 500:
        raise RetryLater(f"Paddle answered {reply.status_code}", after=reply.headers.get("Retry-After"))
    reply.raise_for_status()
    return reply.json()["data"]


@on("paddle", "subscription.*", key=lambda event: event.payload["data"]["id"])
def follow_subscription(event, db):
    subscription = fetch(f"/subscriptions/{event.payload['data']['id']}")
    products = [item["product"]["custom_data"] or {} for item in subscription["items"]]
    features = {name.strip() for each in products for name in each.get("features", "").split(",")} - {""}
    if not features or subscription["status"] not in ("active", "trialing", "past_due"):
        end_grant(db, subscription["id"])
        return
    if not (account := (subscription["custom_data"] or {}).get("account")):
        raise DoNotRetry(f"{subscription['id']} has no custom_data.account. Set it at Paddle.")
    # A subscription that is to be canceled or paused keeps its status until then.
    change = subscription["scheduled_change"]
    until = change["effective_at"] if change and change["action"] in ("cancel", "pause") else None
    seats = subscription["items"][0]["quantity"]
    set_grant(db, subscription["id"], str(account), features=sorted(features), quantity=seats, until=until)
