"""`flask forget`."""

import click

from processors.billing import sync
from processors.billing.cli.base import NOTE, StripeCommand, say, typed
from processors.billing.forget import person, sweep
from processors.billing.telling.cause import Cause
from receiver.database.engine import database


@click.command(cls=StripeCommand)
@click.argument("name", metavar="ACCOUNT", type=typed)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@NOTE
def forget(name: str, yes: bool, note: str | None) -> None:
    """Erase, for good, the personal details of an account, a customer (cus_…) or a guest's order (cs_…)."""
    with database().connect() as db:
        found = person.find(db, name)
    for title, lines in ((f"Forgetting {name} will erase:", found.to_erase()), ("This stays:", found.to_keep())):
        say(title)
        for line in lines:
            say(f"  - {line}.")
    if not yes:
        click.confirm("This cannot be undone. Erase?", abort=True)
    with sync.changing(Cause("An erasure", "silent")) as (db, touched):
        person.forget(db, touched, name, note)
    say("Searching every stored event and message. If this is interrupted, the worker finishes it.")
    sweep.finish(name)
    say(f"Erased the personal details of {name}.")
