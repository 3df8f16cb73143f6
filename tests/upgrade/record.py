"""Runs a release for real and saves what it stored, for test_upgrade.py to open in every later version.

In a checkout of the release, with this file copied there: `python -m tests.upgrade.record FOLDER`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from receiver_dev import programs
from receiver_dev.servers import temporary_postgres, temporary_redis
from tests.harness.service import prepared

SETTINGS = {"GITHUB_WEBHOOK_SECRET": "a-secret", "GITHUB_FORWARD_URL": "{sink}/forward"}
COMPLETED = "checkout.session.completed"


def sell(service):
    stripe = service.stripe
    orders = {name: stripe.order(name) for name in ("refunded", "disputed")}
    orders |= {"linked": stripe.order(None), "delayed": stripe.order("delayed", delayed=True)}
    made = stripe.subscription("subscriber", status="past_due")
    paid, failed = stripe.invoice(made), stripe.invoice(made)
    stripe.pay(paid)
    for each in (*orders.values(), made):
        service.happen(COMPLETED, each.session)
    stripe.refund(orders["refunded"].charge, 500)
    service.happen("charge.refunded", orders["refunded"].charge)
    service.happen("charge.dispute.created", stripe.dispute(orders["disputed"].charge))
    service.happen("invoice.paid", paid)
    service.happen("invoice.payment_failed", failed)
    service.flask("link", orders["linked"].id, "linked")


def sell_what_the_second_release_added(service):
    stripe = service.stripe
    product = stripe.product(name="Pro", metadata={"features": "api"})
    price, fee = stripe.price(900, recurring=True, product=product), stripe.price(100, product=product)
    plans = {
        name: stripe.subscription(name, prices=[price]) for name in ("renewed", "blocked", "forgotten", "paid a fee")
    }
    for plan in plans.values():
        service.happen(COMPLETED, plan.session)
    for event in stripe.renew(plans["renewed"]):
        service.tell(event)
    stripe.pay(invoice := stripe.invoice(plans["paid a fee"], prices=[fee]))
    service.happen("invoice.paid", invoice)
    stripe.cancel(plans["paid a fee"])
    service.happen("customer.subscription.deleted", plans["paid a fee"].subscription)

    # The later rule would give the first of these two an account, and the second another account.
    for names, link in ((("ann", None, "gift"), None), (("typo", None), "moved")):
        customer, orders = stripe.customer(), []
        for name in names:
            orders.append(stripe.order(name, customer=customer))
            orders[-1].session["created"] -= 10 - len(orders)
            service.happen(COMPLETED, orders[-1].session)
        if link:
            service.flask("link", orders[0].id, link)
    stripe.subscription("adopted", prices=[price], checkout=False)
    for command in ("reconcile", "block blocked", f"grant friend {price['id']}", "forget forgotten --yes"):
        service.flask(*command.split())


def leave_an_event_in_each_state(service):
    service.processed(service.script("pruned"))
    service.sql("UPDATE webhook_events SET received_at = received_at - interval '9 days' WHERE id = 'pruned'")
    service.sql("UPDATE webhook_events SET processed_at = received_at WHERE id = 'pruned'")
    service.flask("prune", "--older-than", "8")
    service.processed(service.script("processed"))
    service.dead(service.script("dead", fail=5))
    service.settled()
    service.sink.statuses.update({"/callback": 503, "/forward": 503})
    service.happen(COMPLETED, service.stripe.order("late").session)
    service.processed(service.deliver("github", "push", {"ref": "main"}, id="forwarded"))
    service.until(lambda: service.count("webhook_outbox WHERE last_error IS NOT NULL") >= 2, "a first try of each")
    service.stop("worker")
    service.script("pending")


def save(service, folder):
    command = [programs.postgres() / "pg_dump", "--inserts", "--no-owner", "--exclude-table=scripted_*", service.url]
    dump = subprocess.check_output(command, text=True, env=os.environ | {"PGTZ": "UTC"})
    # Comments, psql's own commands and session settings are left out, so that any driver and server can load the rest.
    dump = re.sub(r"^(--|\\|SET |SELECT pg_catalog.set_config).*\n|^\n", "", dump, flags=re.MULTILINE)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "database.sql").write_text(dump.replace(str(Path.cwd()), "/app"))
    service.stripe.save(folder / "stripe.json")


if __name__ == "__main__":
    with temporary_postgres() as postgres, temporary_redis() as redis, prepared(postgres, redis, **SETTINGS) as service:
        service.start("web", "worker")
        sell(service)
        if Path(sys.argv[1]).name != "0.1.0":
            sell_what_the_second_release_added(service)
        leave_an_event_in_each_state(service)
        save(service, Path(sys.argv[1]))
