"""Gives access for what RevenueCat sells. It follows RevenueCat's API specification, and has not run against it.

Set REVENUECAT_WEBHOOK_SECRET, REVENUECAT_API_KEY (of v2, since v1's GET creates a customer), REVENUECAT_PROJECT and
PROCESSORS=revenuecat. Anyone can buy in the sandbox for free, so that counts only with REVENUECAT_ENVIRONMENT=sandbox.
"""

import os
from urllib.parse import quote, urljoin

import requests

from processors.billing import end_grant, set_grant
from receiver import RetryLater, on


def listed(user, kind):
    base = os.environ.get("REVENUECAT_API_BASE", "https://api.revenuecat.com")
    page = f"/v2/projects/{os.environ['REVENUECAT_PROJECT']}/customers/{quote(user, safe='')}/{kind}"
    while page:
        headers = {"Authorization": f"Bearer {os.environ['REVENUECAT_API_KEY']}"}
        reply = requests.get(urljoin(base, page), headers=headers, timeout=10)
        if reply.status_code == 429 or reply.status_code >= 500:
            raise RetryLater(f"RevenueCat answered {reply.status_code}", after=reply.headers.get("Retry-After"))
        reply.raise_for_status()
        yield from reply.json()["items"]
        page = reply.json().get("next_page")


# A transfer moves purchases between users, so all events share one key.
@on("revenuecat", "*", key=lambda event: "all")
def follow_customer(event, db):
    told = event.payload["event"]
    # A transfer names no `app_user_id`. Each grant has its purchase's id, so setting it for the new user moves it.
    names = told.get("transferred_to") or [told.get("app_user_id"), *(told.get("aliases") or ())]
    if event.type == "TEST" or not any(names):
        return
    user = min(filter(None, names), key=lambda name: name.startswith("$RCAnonymousID:"))
    for sale in (*listed(user, "subscriptions"), *listed(user, "purchases")):
        features = [each["lookup_key"] for each in sale["entitlements"]["items"]]
        counts = sale["environment"] in ("production", os.environ.get("REVENUECAT_ENVIRONMENT"))
        if features and counts and (sale.get("gives_access") or sale["status"] == "owned"):
            set_grant(db, f"revenuecat/{sale['id']}", user, features=features)
        else:
            end_grant(db, f"revenuecat/{sale['id']}")
