"""What the forms on billing's pages do. Each says what happened, or why nothing did, on the page that follows."""

from collections.abc import Callable

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from processors.billing import runs
from processors.billing.access import decisions, grants, links, owner
from processors.billing.access.decisions import Refused
from processors.billing.forget import person, sweep
from processors.billing.objects.record import Record
from processors.billing.run import Run
from processors.billing.stripe.client import Api, StripeKeyMissing, StripeRefused, StripeUnavailable
from processors.billing.web.pages import named
from receiver import queue
from receiver.admin import forms, login, query
from receiver.database import reading
from receiver.database.engine import database
from receiver.payloads import storable

blueprint = login.section("billing_actions", __name__)
SEARCH_SECONDS = 3  # After this long, the worker takes over the search for a forgotten person's details.


@blueprint.post("/grant")
def grant() -> ResponseReturnValue:
    _carry_out(lambda run: grants.grant(run, named(), _field("what"), _field("until") or None, _field("note")))
    return _to_account(named())


@blueprint.post("/revoke")
def revoke() -> ResponseReturnValue:
    _carry_out(lambda run: decisions.revoke(run, query.exact("id"), _field("note"), undo="undo" in request.args))
    return _to_account(named())


@blueprint.post("/block")
def block() -> ResponseReturnValue:
    _carry_out(lambda run: decisions.block(run, named(), _field("note"), undo="undo" in request.args))
    return _to_account(named())


@blueprint.post("/unflag")
def unflag() -> ResponseReturnValue:
    _carry_out(lambda run: decisions.unflag(run, named(), _field("note"), seen=_field("seen").split()))
    return _to_account(named())


@blueprint.post("/link")
def link() -> ResponseReturnValue:
    return _to_account(_field("account")) if _carry_out(_link) else redirect(forms.its_page(), 303)


def _link(run: Run) -> str:
    object_id, account = query.exact("id"), decisions.checked_account(_field("account"))
    if not (found := links.find(run.db, object_id)):
        raise Refused(f"No customer, order, subscription or invoice has the id “{object_id}”.")
    owner.lock(run, found.holder if isinstance(found, Record) else found.id)
    now, kind = (found.get(run.db, found.id) or found).account, links.kind_of(found)
    # The form says which account it showed, so that nobody overwrites a change that they have not seen.
    if now != account and (now or "") != query.exact("was"):
        meanwhile = f"was given to {now}" if now else "lost its account"
        raise Refused(f"Meanwhile the {kind} {found.id} {meanwhile}. If it is {account}'s after all, link it again.")
    links.link(run, object_id, account, decisions.checked_note(_field("note")))
    instead = f", instead of {now}" if now not in (None, account) else ""
    return f"The {kind} now belongs to this account{instead}."


@blueprint.get("/forget")
def confirm_forget() -> ResponseReturnValue:
    try:
        with reading.snapshot() as db:
            return render_template("billing/forget.html", person=person.find(db, named()))
    except Refused as error:
        flash(str(error), "fail")
        return _to_account(named())


@blueprint.post("/forget")
def forget() -> ResponseReturnValue:
    def erase(run: Run) -> str:
        if _field("confirm") != name.strip():
            raise Refused(f"To confirm, type {name} in the field.")
        person.forget(run, name, _field("note"))
        return f"{name} is forgotten."

    name = named()
    if not _carry_out(erase):
        return redirect(url_for(".confirm_forget", name=name), 303)
    sweep.finish(name, SEARCH_SECONDS)
    return _to_account(name)


def _carry_out(decide: Callable[[Run], str]) -> bool:
    try:
        # A grant may have to ask Stripe for its product, and a page must not wait long for that.
        with database().begin() as db, runs.begin(db, api=Api(tries=1, timeout=5)) as run:
            outcome = decide(run)
    except (Refused, StripeKeyMissing, StripeRefused, StripeUnavailable) as error:
        flash(f"Nothing was changed. {str(error)[:600]}", "fail")
        return False
    queue.enqueue_if_few(run.follow_ups)
    login.log_action("decided", action=request.path.rpartition("/")[2], id=query.exact("id") or None)
    flash(outcome, "ok")
    return True


def _field(name: str) -> str:
    return storable(request.form.get(name, "")).strip()


def _to_account(name: str) -> ResponseReturnValue:
    return redirect(url_for("billing.account", name=name), 303)
