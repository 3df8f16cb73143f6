"""Held events, events that wait for Stripe, and attempts that died, on the pages."""

import pytest

from receiver.cli import checks
from receiver.database.engine import database
from receiver.events import EventId, attempts
from receiver.monitoring import heartbeat, outages
from tests.harness.dashboard import headline, listed, log_in

SETTINGS = {"PAYMENTS_WEBHOOK_ON_CONFLICT": "hold"}


@pytest.fixture
def admin(local):
    heartbeat.beat()
    return log_in(local)


def hold(local, version):
    local.script(id="order_1", version=0)
    local.script(id="order_1", version=version)
    local.work()
    return local.sql("SELECT id FROM webhook_events ORDER BY received_at DESC")[0]["id"]


def test_a_held_event_is_named_beside_the_earlier_one_and_can_be_run(local, admin):
    id = hold(local, 1)
    assert headline(admin) == "1 held event" and "dead event" not in admin().text
    assert [finding.detail for finding in checks.check_postgres() if finding.subject == "Events"] == ["1 held event"]
    page = admin("dead").follow("Open it")
    assert "scripted held" in page.text and '"version": 0' in page.follow("Open the earlier one").text
    page.press("Run it")
    assert (local.work(), local.effects(id), headline(admin)) == (1, 1, "All is well")


def test_a_discarded_event_does_not_run_until_a_person_asks_again(local, admin):
    id = hold(local, 1)
    stale, other_tab = admin("event", id=id), admin("event", id=id)
    page = admin("event", id=id).press("Discard", note="A test of theirs")
    assert "scripted discarded" in page.text and "A test of theirs" in page.text
    assert "discarded meanwhile" in stale.press("Run it").text
    assert "Not discarded" in other_tab.press("Discard").text
    assert local.work() == 0
    page.press("Run it")
    assert (local.work(), local.effects(id)) == (1, 1)


def test_discarding_a_sources_held_events_spares_one_that_the_page_did_not_count(local, admin):
    hold(local, 1), hold(local, 2)
    page, later = admin("dead"), hold(local, 3)
    page = page.press("Discard")
    assert ("Discarded 2 events" in page.text, listed(page)) == (True, [later])
    page.press("Run")
    assert (local.work(), local.effects(later)) == (1, 1)


def test_an_outage_at_stripe_is_named_with_the_events_that_wait(local, admin):
    event = local.stripe.event("checkout.session.completed", local.stripe.order("ann").session)
    local.stripe.outage = 500
    id = local.accept(local.sender.sign("stripe", event))
    local.work()
    assert headline(admin) == "1 event waiting for Stripe"
    outages.watch()
    assert headline(admin) == "Stripe is failing"
    page = admin().follow("Show")
    assert (listed(page), "waiting for a worker" in page.text) == ([id], False)
    assert "Waiting for Stripe, which spends no attempt" in admin("event", id=id).text


def test_only_an_attempt_whose_time_is_up_is_said_to_have_died(local, admin):
    id = local.script()
    with database().begin() as db:
        attempts.claim(db, EventId("payments", id), lease=60)
    assert "did not finish" not in admin("event", id=id).text + admin("events").text
    local.hurry()
    assert "did not finish" in admin("event", id=id).text and "did not finish" in admin("events").text
