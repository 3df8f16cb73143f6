"""What each release stored, opened by today's code. record.py made the dumps."""

from pathlib import Path

import pytest

from tests.harness.billing import COMPLETED, ask, staged
from tests.upgrade.record import SETTINGS  # noqa: F401 (the fixtures read it)

RELEASES = ("0.1.0", "0.2.0")
TABLES = ("webhook_events", "stripe_events", "billing_orders", "billing_subscriptions", "billing_disputes")
VIEWS = ("billing_access", "billing_accounts")
PRIVATE = {
    "read_at",
    "named_account",
    "named_by",
    "origin",
    "event_type",
    "items",
    "outages",
    "revived",
    "waiting_since",
}
CORRECTED = "paid a fee"


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def stored(local, release):
    """The release's database and Stripe account, with no process running."""
    folder = Path(__file__).with_name(release)
    local.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    local.sql((folder / "database.sql").read_text())
    local.sql("CREATE TABLE scripted_effects (event_id text, attempt int)")
    local.stripe.load(folder / "stripe.json")
    return local


def contents(service, columns):
    found = {name: service.sql(f"SELECT {listed} FROM {name} ORDER BY {listed}") for name, listed in columns.items()}
    return found | {"billing_access": [row for row in found["billing_access"] if row["account"] != CORRECTED]}


def facts(service):
    rows = service.sql("SELECT * FROM webhook_events WHERE provider = 'billing'")
    return {(row["event_type"], row["payload"]["data"]["account"], row["id"]) for row in rows}


def test_migrating_changes_no_public_value_but_the_access_that_it_corrects(stored):
    names = {name: stored.sql(f"SELECT * FROM {name} LIMIT 1")[0].keys() - PRIVATE for name in TABLES + VIEWS}
    columns = {name: ", ".join(sorted(each)) for name, each in names.items()}
    before = contents(stored, columns)
    stored.flask("migrate")
    assert contents(stored, columns) == before and stored.access(CORRECTED) == set()


def test_what_was_left_undone_is_done_once_and_nothing_is_announced_for_the_upgrade(stored, release):
    announced, messages = facts(stored), stored.count("webhook_outbox")
    owners = stored.sql("SELECT id, account FROM billing_orders ORDER BY id")
    stored.flask("migrate")
    stored.hurry()
    stored.script("pruned"), stored.script("processed"), stored.script("pending"), stored.script("dead", fail=5)
    stored.deliver("github", "push", {"ref": "main"}, id="forwarded")
    stored.flask("reconcile", "--orders", "--invoices")
    stored.work()
    assert [stored.runs(id) for id in ("pruned", "processed", "pending", "dead")] == [0, 0, 1, 0]
    corrected = [("access.changed", CORRECTED)] * (release == "0.2.0")
    assert [fact[:2] for fact in facts(stored) - announced] == corrected
    assert stored.count("webhook_outbox") == messages + len(corrected)

    mails_and_alerts = staged(stored, "mail") + staged(stored, "alert")
    for event in stored.sql("SELECT payload FROM webhook_events WHERE provider = 'stripe' AND id LIKE 'evt%'"):
        stored.tell(event["payload"] | {"id": event["payload"]["id"] + "_again"})
    # The reconcile has named the first release's products, which each account hears of at its next event.
    assert [
        fact[:2] for fact in facts(stored) - announced if release == "0.2.0" or fact[0] != "access.changed"
    ] == corrected
    assert staged(stored, "mail") + staged(stored, "alert") == mails_and_alerts
    assert stored.sql("SELECT id, account FROM billing_orders ORDER BY id") == owners
    assert "dead" in stored.flask("events", "--state", "dead")


def test_the_upgrade_outdates_every_copy_of_access_and_a_pending_order_is_still_awaited(stored):
    stored.flask("migrate")
    told = stored.sql("SELECT payload -> 'data' AS data FROM webhook_events WHERE event_type = 'access.changed'")
    for data in (row["data"] for row in told):
        assert ask(stored, f"/api/access/{data['account']}").json["version"] > data["version"]
    (order,) = stored.sql("SELECT * FROM billing_orders WHERE status = 'pending'")
    stored.stripe.capture(intent := stored.stripe[order["payment_intent_id"]])
    stored.happen("payment_intent.succeeded", intent)
    stored.happen(COMPLETED, stored.stripe[order["id"]])
    assert sorted(fact[0] for fact in facts(stored) if fact[1] == "delayed") == ["access.changed", "order.paid"]
