"""`flask access`."""

import click

from processors.billing.access import summary
from processors.billing.access.summary import AccountSummary, Purchase
from processors.billing.cli.base import say, typed
from processors.billing.display import money
from processors.billing.objects.dispute import Dispute
from processors.billing.objects.invoice import Invoice
from processors.billing.objects.order import Order
from receiver import times
from receiver.cli.base import Command
from receiver.database import reading
from receiver.events import history
from receiver.events.history import Subject

HISTORY_SHOWN = 20


@click.command(cls=Command)
@click.argument("account", type=typed)
def access(account: str) -> None:
    """Say why an account, or a Stripe customer (cus_…), has access or has none."""
    with reading.snapshot() as db:
        found = summary.look_up(db, account)
        done = history.newest(db, [Subject("account", account), Subject("customer", account)], size=HISTORY_SHOWN)
    say(f"{account} has " + (f"access to {', '.join(found.products)}." if found.products else "no access."))
    if found.features:
        say(f"Features: {', '.join(found.features)}.")
    if found.blocked:
        say(f"It was blocked on {summary.dated(found.blocked)}. `flask block --undo` lifts that.")
    if forgotten := found.decision("forget", account):
        say(f"Its person was forgotten on {summary.dated(forgotten)}.")
    if not (found.orders or found.subscriptions or found.invoices or found.disputes or found.grants):
        say("No order or subscription is known for this account or customer. If they have paid:")
        say("  - the purchase may lack an account: try their customer id here, then `flask link`;")
        say("  - its event may be waiting or dead: `flask events --search` takes this name, or an email address;")
        say("  - its event may never have come: run `flask backfill`.")
    for purchase in found.purchases:
        _explain(found, purchase)
    for grant in found.grants:
        say(f"Grant {grant.id} gives {'access' if found.gives_access(grant) else 'no access'}: {found.why(grant)}.")
        say(f"  {grant.product_name} ({grant.product_id})" + (f". Note: {grant.note}" if grant.note else ""))
    for dispute in found.disputes:
        amount = money(dispute.amount, dispute.currency)
        say(f"Dispute {dispute.id} ({dispute.status}, {amount}) {_effect(found, dispute)}.")
    if done.rows:
        say("History, newest first" + (" (the dashboard has the rest):" if done.next else ":"))
    for entry in done.rows:
        say(f"  {times.stamp(entry.at)}, {entry.origin}: {entry.summary}." + (f" “{entry.note}”" if entry.note else ""))


def _explain(found: AccountSummary, purchase: Purchase) -> None:
    state = purchase.status
    if isinstance(purchase, Order | Invoice):
        amount = purchase.amount_total if isinstance(purchase, Order) else purchase.amount_due
        state += f", {money(amount, purchase.currency)}"
    gives = "access" if found.gives_access(purchase) else "no access"
    say(f"{type(purchase).__name__} {purchase.id} ({state}) gives {gives}: {found.why(purchase)}.")
    for item in [line for line in purchase.lines if line.one_time] if isinstance(purchase, Invoice) else purchase.items:
        say(f"  {item.quantity or 1} x {item.description} ({item.product_id})")
    if purchase.account:
        say(f"  Its account is {purchase.account}, from the {purchase.account_source}.")
    else:
        say(f"  It has no account. Give it one: flask link {purchase.id} ACCOUNT")


def _effect(found: AccountSummary, dispute: Dispute) -> str:
    if dispute.id in found.flagging:
        return "flags the account, and leaves access alone"
    cleared = found.decision("unflag", dispute.id)
    return f"had its flag cleared on {summary.dated(cleared)}" if cleared and dispute.flags_account else "is over"
