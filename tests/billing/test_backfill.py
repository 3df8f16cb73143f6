"""Backfill finds the events that never arrived, and does not surprise a business that is already running."""

import logging
import time

import pytest
from sqlalchemy import text

from processors.billing.stripe import client
from processors.billing.stripe.backfill import backfill_in_turn
from receiver import on
from tests.harness.billing import COMPLETED, FAILED, UPDATED, facts, flagged, staged, status

SETTINGS = {"STRIPE_FORWARD_URL": "{sink}/forward"}
HOUR, DAY = 3600, 86_400


@on("stripe", "*")
@on("billing", "*")
def hear_everything(event, db):
    db.execute(text("INSERT INTO scripted_effects (event_id) VALUES (:id)"), {"id": event.id})


def ago(seconds):
    return int(time.time()) - seconds


def installed(local, seconds_ago):
    local.sql("UPDATE billing_policy SET test_since = to_timestamp(%s)", moment := ago(seconds_ago))
    return moment


def nobody_was_told(local):
    return (facts(local), local.outbox(), local.count("scripted_effects")) == ([], [], 0)


def test_backfill_stores_what_we_lack_from_every_page_and_it_takes_full_effect(local):
    order, plan = local.stripe.order("ann"), local.stripe.subscription("bob")
    missed = local.stripe.event(COMPLETED, order.session)
    events = [local.stripe.event(UPDATED, plan.subscription) for _ in range(101)]
    local.tell(events[50])

    output = local.flask("backfill")
    assert "100 listed" in output and "Stripe has 102 events. Stored 101" in output
    assert local.event(missed["id"])["payload"] == missed
    local.work()
    assert (local.access("ann"), len(facts(local, "order.paid")), local.effects(missed["id"])) == (order.products, 1, 1)
    assert "Stored 0" in local.flask("backfill")


def test_backfill_since_leaves_out_what_is_older(local):
    plan = local.stripe.subscription("ann")
    old, new = (local.stripe.event(UPDATED, plan.subscription, created=ago(age)) for age in (3 * HOUR, HOUR))
    local.flask("backfill", "--since", "2h")
    assert (local.event(old["id"]), local.event(new["id"])["origin"]) == (None, "backfill")
    assert "flask reconcile" in local.flask("backfill", "--since", "90d")


def test_backfilled_events_from_before_the_installation_only_bring_state_into_line(local):
    stripe, moment = local.stripe, installed(local, HOUR)
    order, plan = stripe.order("ann"), stripe.subscription("bob", status="past_due")
    stripe.refund(order.charge, 100)
    stripe.fail_refund(failed := stripe.refund(order.charge, 200))
    for event_type, obj in (
        (COMPLETED, order.session),
        ("charge.refunded", order.charge),
        ("refund.failed", failed),
        ("charge.dispute.created", stripe.dispute(order.charge)),
        (FAILED, stripe.invoice(plan)),
    ):
        stripe.event(event_type, obj, created=moment - 1)
    local.flask("backfill")
    local.work()
    local.flask("reprocess", "--source", "stripe", "--force")
    local.work()
    assert (status(local, order), flagged(local, "ann")) == ("partially_refunded", True)
    assert local.access("bob") == plan.products and nobody_was_told(local)

    stripe.event(COMPLETED, (first := stripe.order("cat")).session, created=moment)
    local.flask("backfill")
    local.work()
    assert [fact["id"] for fact in facts(local, "order.paid")] == [first.id]


@pytest.mark.parametrize("named", [True, False])
def test_a_backfill_does_not_repeat_a_thin_event_through_its_snapshot_twin(local, named):
    order, other = local.stripe.order("ann"), local.stripe.order("bob")
    twin, missed = (local.stripe.event(COMPLETED, each.session) for each in (order, other))
    local.tell(local.stripe.thin(twin))
    if not named:
        local.stripe.denied.add("/v2/core/events")
    assert "1 of them should have reached" in local.flask("backfill")
    local.work()
    assert (local.effects(twin["id"]), local.effects(missed["id"])) == (0, 1)
    assert [fact["id"] for fact in facts(local, "order.paid")] == [order.id, other.id]
    assert local.count("webhook_outbox WHERE event_id = %s", twin["id"]) == 0


def test_of_two_events_about_one_object_only_the_one_that_stripe_names_is_the_twin(local):
    plan = local.stripe.subscription("ann")
    missed, twin = (local.stripe.event(UPDATED, plan.subscription) for _ in range(2))
    local.tell(local.stripe.thin(twin))
    local.flask("backfill")
    local.work()
    assert (local.effects(twin["id"]), local.effects(missed["id"])) == (0, 1)
    assert sum(read.startswith("/v2/") for read in local.stripe.reads) == 1


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_backfill_that_fails_on_a_later_page_still_tells_of_what_it_found(local, monkeypatch, by_hand):
    local.configure(BACKFILL_INTERVAL="3600")
    installed(local, DAY)
    plan = local.stripe.subscription("ann")
    events = [local.stripe.event(UPDATED, plan.subscription, created=ago(HOUR)) for _ in range(101)]
    local.stripe.broken.add(events[1]["id"])  # The second page is asked for with this id.
    monkeypatch.setattr(client, "sleep", lambda seconds: None)
    if by_hand:
        assert "did not finish, so run it again. Stored 100" in local.flask("backfill", fails=True)
        return
    with pytest.raises(client.StripeUnavailable):
        backfill_in_turn()
    (alert,) = staged(local, "alert")
    assert "at least 100 that never arrived" in alert["text"]
    assert local.count("webhook_marks WHERE name = 'backfilled until'") == 0


def test_the_workers_backfill_leaves_out_the_last_ten_minutes_and_tells_of_what_it_found(local, caplog):
    local.configure(BACKFILL_INTERVAL="3600")
    installed(local, DAY)
    plan = local.stripe.subscription("ann")
    lost, on_its_way = (local.stripe.event(UPDATED, plan.subscription, created=ago(age)) for age in (660, 540))
    with caplog.at_level(logging.WARNING):
        backfill_in_turn()
    assert [record.fields["id"] for record in caplog.records] == [lost["id"]]
    assert (local.count("webhook_events WHERE origin = 'backfill'"), local.event(on_its_way["id"])) == (1, None)
    assert "not reaching the endpoint" in staged(local, "alert")[0]["title"]

    backfill_in_turn()
    assert len(local.stripe.reads) == 1


@pytest.mark.parametrize("setting", [{"BACKFILL_INTERVAL": "0"}, {"STRIPE_WEBHOOK_SECRET": None}])
def test_the_worker_does_not_backfill_when_told_not_to_or_when_stripe_is_no_source(local, setting):
    local.configure(**{"BACKFILL_INTERVAL": "1", "STRIPE_FORWARD_URL": None} | setting)
    backfill_in_turn()
    assert local.stripe.reads == []
