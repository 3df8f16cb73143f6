"""Revocations, blocks and cleared flags. They are kept apart from what a sync writes, and the views apply them.

Each function records itself in the history, and returns a sentence that says what it did.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects.postgresql import insert

from processors.billing.access import links, owner
from processors.billing.objects.customer import Customer
from processors.billing.objects.invoice import Invoice
from processors.billing.objects.record import Record
from processors.billing.run import Run
from processors.billing.tables import billing_decisions, billing_dispute_accounts, billing_grants
from receiver.events import history
from receiver.events.history import Subject
from receiver.payloads import storable
from receiver.words import counted

c = billing_decisions.c


class Refused(Exception):
    """Nothing was changed, and the message tells a person why."""


@dataclass(frozen=True)
class Decision:
    action: str
    id: str
    account: str
    decided_at: datetime
    note: str | None


def about(db: Connection, ids: Collection[str]) -> list[Decision]:
    query = select(*c["action", "id", "account", "decided_at", "note"])
    rows = db.execute(query.where(c.action.in_(("revoke", "block", "unflag", "forget")), c.id.in_(ids)))
    return [Decision(*row) for row in rows]


def checked_account(name: str) -> str:
    if not name:
        raise Refused("The account is missing. Give the id that your app has for this user.")
    if len(name) > links.MAX_ACCOUNT:
        raise Refused(f"An account has at most {links.MAX_ACCOUNT} characters, and this one has {len(name)}.")
    return name


def checked_note(note: str | None) -> str | None:
    if len(note := storable(note or "").strip()) > history.MAX_NOTE:
        raise Refused(f"A note has at most {history.MAX_NOTE} characters, and this one has {len(note)}.")
    return note or None


def account_named(db: Connection, name: str) -> str:
    """A Stripe customer's id stands for their account, because an app asks for access by account."""
    if not (customer := Customer.get(db, checked_account(name))):
        return name
    if not customer.account:
        raise Refused(f"{name} is a Stripe customer without one account. Name the account, or link them to it first.")
    return customer.account


def revoke(run: Run, object_id: str, note: str | None = None, undo: bool = False) -> str:
    subject, account = _revocable(run, object_id)
    what = f"the {subject.kind} {subject.name}"
    if not _decide(run.db, "revoke", subject.name, note, undo):
        return f"Nothing changed: {what} {'is not revoked' if undo else 'was revoked already'}."
    run.accounts.update(filter(None, [account]))
    summary = f"Undid the revocation of {what}" if undo else f"Revoked {what}"
    history.record(run.db, "revoke", summary, [subject, *([Subject("account", account)] if account else [])], note)
    still_billed = subject.kind == "subscription" and not undo
    return f"{summary}." + (" Stripe goes on billing it unless it is canceled there." if still_billed else "")


def _revocable(run: Run, object_id: str) -> tuple[Subject, str | None]:
    if account := run.db.scalar(select(billing_grants.c.account).where(billing_grants.c.id == object_id)):
        return Subject("grant", object_id), account
    found = links.find(run.db, object_id)
    if isinstance(found, Invoice) and found.order_id:  # The order that made an invoice is what gives the access.
        found = links.find(run.db, found.order_id)
    if not isinstance(found, Record):
        raise Refused(f"No grant, order, subscription or invoice has the id “{object_id}”. `flask access` lists them.")
    if isinstance(found, Invoice) and found.subscription_id and not any(line.one_time for line in found.lines):
        raise Refused(f"The invoice {found.id} gives no access itself. Its subscription is {found.subscription_id}.")
    owner.lock(run, found.holder)  # This keeps its account from changing before the change of access is announced.
    return Subject(links.kind_of(found), found.id), (found.get(run.db, found.id) or found).account


def block(run: Run, name: str, note: str | None = None, undo: bool = False) -> str:
    is_blocked = any(each.action == "block" for each in about(run.db, [name]))
    account = name if is_blocked else account_named(run.db, name)
    if not _decide(run.db, "block", account, note, undo):
        return f"Nothing changed: {account} {'is not blocked' if undo else 'was blocked already'}."
    run.accounts.add(account)
    summary = f"{'Unblocked' if undo else 'Blocked'} {account}"
    history.record(run.db, "block", summary, [Subject("account", account)], note)
    return f"{summary}." if undo else f"{summary}. It has no access, whatever it buys. Stripe goes on billing it."


def unflag(run: Run, name: str, note: str | None = None, seen: Collection[str] | None = None) -> str:
    """`seen` has the disputes that the person was shown, so that one which came later is not cleared unread."""
    d = billing_dispute_accounts.c
    theirs = (d.account == checked_account(name)) | (d.customer_id == name)
    flagging = set(run.db.scalars(select(d.dispute_id).where(theirs, d.flags_account)))
    if not flagging:
        return f"Nothing changed: no dispute flags {name}."
    if seen is not None and (new := sorted(flagging - set(seen))):
        raise Refused(f"Meanwhile the dispute {new[0]} has flagged {name} too. Look at it, then clear the flag again.")
    # One that is harmless today is included, because it is among the disputes known so far.
    known = run.db.execute(select(d.dispute_id, d.account).where(theirs)).all()
    for dispute_id in sorted({each.dispute_id for each in known}):
        _decide(run.db, "unflag", dispute_id, note, account=name)
    summary = f"Cleared the flag of {name}, for {counted(len(flagging), 'dispute')}"
    accounts = sorted({each.account or name for each in known})
    subjects = [*(Subject("account", each) for each in accounts), *(Subject("dispute", id) for id in sorted(flagging))]
    history.record(run.db, "unflag", summary, subjects, note)
    return f"{summary}. A new dispute flags it again."


def _decide(db: Connection, action: str, id: str, note: str | None, undo: bool = False, account: str = "") -> bool:
    """Store the decision or take it back, and say whether that changed anything."""
    note = checked_note(note)
    if undo:
        return bool(db.execute(delete(billing_decisions).where(c.action == action, c.id == id)).rowcount)
    new = insert(billing_decisions).values(action=action, id=id, account=account, note=note)
    return db.scalar(new.on_conflict_do_nothing().returning(c.id)) is not None
