"""`flask link`."""

from typing import BinaryIO

import click

from processors.billing import on_demand, runs
from processors.billing.access import link_file, links
from processors.billing.cli.base import StripeCommand, say
from processors.billing.objects.record import Record
from processors.billing.run import Run
from receiver import queue
from receiver.cli.base import printable
from receiver.database.engine import database
from receiver.payloads import storable
from receiver.words import counted


@click.command(cls=StripeCommand)
@click.argument("object_id", metavar="[ID]", required=False)
@click.argument("account", required=False)
@click.option("--csv", "file", type=click.File("rb"), help="A file with the columns id and account; - is stdin.")
@click.option("--quiet", is_flag=True, help="Announce nothing, now or later.")
@click.option("--note", help="Why, for the history.")
def link(object_id: str | None, account: str | None, file: BinaryIO | None, quiet: bool, note: str | None) -> None:
    """Give a customer (cus_…), subscription (sub_…), order (cs_…, pi_…) or invoice (in_…) its account."""
    if file and object_id is None:
        _link_all(file, quiet, note)
    elif not file and object_id is not None and account is not None:
        _link_one(storable(object_id.strip()), storable(account.strip()), quiet, note)
    else:
        raise click.UsageError("Give either ID and ACCOUNT, or --csv FILE.")


def _link_one(object_id: str, account: str, quiet: bool, note: str | None) -> None:
    if not 0 < len(account) <= links.MAX_ACCOUNT:
        raise click.BadParameter(f"must have 1 to {links.MAX_ACCOUNT} characters", param_hint="ACCOUNT")
    with database().begin() as db, runs.begin(db, silent=quiet) as run:
        before = links.find(db, object_id)
        if before:
            links.link(run, object_id, account, note)
        else:
            _fetch_linked(run, object_id, account, note)
        after = links.find(db, object_id)
    queue.enqueue_if_few(run.follow_ups)
    if not after:
        say(f"{object_id} is no purchase yet. If it becomes one, it belongs to {account}.")
    elif isinstance(after, Record) and not after.ours:
        say(f"The link is saved, but has no effect: STRIPE_PRODUCT_FILTER leaves out all that {after.id} sells.")
    else:
        instead = f", instead of {before.account}" if before and before.account not in (None, account) else ""
        say(f"The {links.kind_of(after)} {after.id} now belongs to {account}{instead}.")


def _fetch_linked(run: Run, object_id: str, account: str, note: str | None) -> None:
    """Reading the object at once catches a mistyped id, and then the link is not saved."""
    if not on_demand.STRIPE_ID.fullmatch(object_id):
        raise click.BadParameter("must be an id that starts with cus_, sub_, cs_, pi_ or in_", param_hint="ID")
    links.save(run, object_id, account, note)
    try:
        on_demand.sync(run, object_id)
    except on_demand.NoSuchObject as error:
        raise click.ClickException(str(error)) from None


def _link_all(file: BinaryIO, quiet: bool, note: str | None) -> None:
    try:
        found = link_file.read(file.read(link_file.MAX_BYTES + 1))
    except link_file.BadFile as error:
        raise click.ClickException(printable(f"{error} Nothing was linked.")) from None
    unseen = 0
    for count, (object_id, account) in enumerate(found.accounts.items(), 1):
        with database().begin() as db, runs.begin(db, silent=quiet) as run:
            unseen += not links.link(run, object_id, account, note)
        if count % 500 == 0:
            click.echo(f"{count} of {len(found.accounts)} linked…", err=True)
    say(f"Linked {counted(len(found.accounts), 'id')}.")
    if found.without_id:
        say(f"Left out {counted(found.without_id, 'row')} with no id.")
    if unseen:
        say(f"We have not seen {unseen} of them yet. `flask reconcile --orders --invoices` adopts those.")
