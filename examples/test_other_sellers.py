import json

import paddle  # noqa: F401  (importing it registers the processor)
import pytest
import revenuecat  # noqa: F401

from receiver_dev.loopback import HttpServer


class Seller(HttpServer):
    """Answers each path with what the test has put in `replies`, and any other with 429."""

    def answer(self, request):
        assert request.headers["Authorization"] == "Bearer a-key"
        return (200, json.dumps(self.replies[request.path]).encode()) if request.path in self.replies else (429, b"{}")


@pytest.fixture
def seller(webhooks, monkeypatch):
    with Seller() as server:
        server.replies = {}
        for name in ("PADDLE", "REVENUECAT"):
            monkeypatch.setenv(f"{name}_API_BASE", server.url)
            monkeypatch.setenv(f"{name}_API_KEY", "a-key")
        monkeypatch.setenv("REVENUECAT_PROJECT", "proj1")
        yield server


def access(webhooks):
    rows = webhooks.sql("SELECT * FROM billing_access ORDER BY granted_by")
    return [(row["account"], row["features"], row["quantity"], row["ends_at"] and row["ends_at"].year) for row in rows]


def test_a_paddle_subscription_gives_access_until_its_scheduled_end_whatever_the_event_says(webhooks, seller):
    def told():
        webhooks.deliver("paddle", "subscription.updated", {"data": {"id": "sub_01", "status": "active"}})
        webhooks.run()
        return access(webhooks)

    item = {"quantity": 5, "product": {"custom_data": {"features": "sso, api"}}}
    subscription = {"id": "sub_01", "status": "active", "custom_data": {"account": 42}, "items": [item]}
    seller.replies["/subscriptions/sub_01"] = {"data": (subscription := subscription | {"scheduled_change": None})}
    assert told() == [("42", ["api", "sso"], 5, None)]
    subscription["scheduled_change"] = {"action": "cancel", "effective_at": "2099-04-12T10:37:59.556997Z"}
    assert told() == [("42", ["api", "sso"], 5, 2099)]
    subscription["status"] = "canceled"
    assert told() == []


def test_a_rate_limit_spends_no_attempt(webhooks, seller):
    id = webhooks.deliver("paddle", "subscription.created", {"data": {"id": "sub_01"}})
    webhooks.run(check=False)
    assert (webhooks.event(id)["attempts"], "answered 429" in webhooks.event(id)["last_error"]) == (0, True)


def test_revenuecat_gives_access_to_the_known_user_follows_a_transfer_and_ignores_the_sandbox(webhooks, seller):
    def told(type, user, **fields):
        path = f"/v2/projects/proj1/customers/{user}"
        seller.replies = {
            f"{path}/subscriptions": {"items": [plan | {"id": "b", "environment": "sandbox"}], "next_page": "/more"},
            "/more": {"items": [plan], "next_page": None},
            f"{path}/purchases": {"items": []},
        }
        webhooks.deliver("revenuecat", type, {"event": fields})
        webhooks.run()
        return [row[:2] for row in access(webhooks)]

    plan = {"id": "a", "status": "active", "gives_access": True, "environment": "production"}
    plan["entitlements"] = {"items": [{"lookup_key": "pro"}]}
    assert told("INITIAL_PURCHASE", "ann", app_user_id="$RCAnonymousID:1", aliases=["ann"]) == [("ann", ["pro"])]
    assert told("CANCELLATION", "ann", app_user_id="ann") == [("ann", ["pro"])]
    assert told("TRANSFER", "bob", transferred_from=["ann"], transferred_to=["bob"]) == [("bob", ["pro"])]
    plan.update(status="expired", gives_access=False)
    assert told("EXPIRATION", "bob", app_user_id="bob") == []
