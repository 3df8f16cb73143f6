"""`flask discard`."""

import click
from sqlalchemy import select

from receiver import events, logs
from receiver.cli.base import Command, printable
from receiver.cli.reprocess import check_ids
from receiver.database.engine import database
from receiver.events.search import DISCARDED, HELD, STATES, Filter, c
from receiver.words import counted


@click.command(cls=Command)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--held", is_flag=True, help="All held events, or with --source all of one source's.")
@click.option("--source", help="Only this source's events.")
@click.option("--note", help="Why, for the history.")
def discard(ids: tuple[str, ...], held: bool, source: str | None, note: str | None) -> None:
    """Close held or dead events without running them. `reprocess --force ID` can still run one."""
    if not (ids or held):
        raise click.UsageError("Say which events: give ids, or --held.")
    where = Filter(source, ids=ids).where()
    if held:
        where &= HELD
    if ids:
        with database().connect() as db:
            check_ids(db, where, ids)
            if others := db.scalars(select(c.id).where(where, ~STATES["dead"], ~DISCARDED).order_by(c.id)).all():
                problem = f"Only a held or dead event can be discarded, and not {printable(', '.join(others))}."
                raise click.ClickException(f"{problem} Nothing was changed.")
    keys = events.discard(where, note)
    for key in keys:
        logs.info("discarded", source=key.provider, id=key.id, by="discard")
    click.echo(f"Discarded {counted(len(keys), 'event')}.")
