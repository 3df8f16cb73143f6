"""The web app calls the first three functions. The worker runs the last two, with PROCESSORS=saas.billing."""

import os
import re
from contextlib import suppress
from urllib.parse import quote

import requests
from sqlalchemy import text

from receiver import on

CREDITS = {"starter_monthly": 100, "pro_monthly": 500, "credit_pack": 1000}  # The keys are lookup keys of prices.
PURCHASES = {
    "order": "SELECT account, items, amount_total, amount_refunded FROM billing_orders",
    "invoice": "SELECT account, lines, amount_paid, amount_refunded + amount_credited FROM billing_invoices",
}


def features(db, account):
    return set(db.scalars(text("SELECT unnest(features) FROM billing_access WHERE account = :a"), {"a": account}))


def checkout_url(payment_link, account):
    """Stripe drops any other reference in silence, and the purchase would then belong to nobody."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", account):
        raise ValueError("In a Payment Link's URL, an account may have only letters, digits, - and _")
    return f"{payment_link}?client_reference_id={account}"


def sync(session_id):
    """Have the purchase stored now, without waiting for its webhook. If this fails, the webhook still comes."""
    url = f"{os.environ['RECEIVER_URL']}/api/sync/{quote(session_id, safe='')}"
    with suppress(requests.RequestException):
        requests.post(url, headers={"Authorization": f"Bearer {os.environ['API_TOKEN']}"}, timeout=15)


@on("billing", "order.paid", "invoice.paid")
def give_credits(fact, db):
    purchase = fact.payload["data"]
    if fact.type == "order.paid" or not purchase["order_id"]:  # The invoice of an order is the same sale.
        db.execute(text("INSERT INTO credits (purchase_id) VALUES (:id) ON CONFLICT DO NOTHING"), purchase)
        recount_credits(fact, db)


@on("billing", "order.refund*", "order.linked", "invoice.refund*", "invoice.credited", "invoice.linked")
def recount_credits(fact, db):
    """Facts may come late and in any order, so count from the purchase as it is now, and lock it meanwhile."""
    query, id = PURCHASES[fact.type.partition(".")[0]], fact.payload["data"]["id"]
    account, lines, paid, refunded = db.execute(text(f"{query} WHERE id = :id FOR SHARE"), {"id": id}).one()
    whole = [line for line in lines if not line.get("proration")]
    bought = sum(CREDITS.get(line["lookup_key"], 0) * (line["quantity"] or 0) for line in whole)
    left = bought * max(paid - refunded, 0) // paid if paid else 0  # A free trial gives none.
    change = "UPDATE credits SET account = :account, amount = :left WHERE purchase_id = :id"
    db.execute(text(change), {"account": account, "left": left, "id": id})
