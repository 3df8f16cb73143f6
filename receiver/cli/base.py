"""What our commands share: a plain message for each expected failure, and how they read times and print."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click

from receiver import errors, plugins, times
from receiver.database import problems
from receiver.database.engine import DATABASE_ERRORS
from receiver.env import SettingsError
from receiver.jobs.loading import LoadError


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            plugins.check_settings()
            return super().invoke(ctx)
        except (SettingsError, LoadError, errors.Postponed, errors.DoNotRetry) as error:
            raise click.ClickException(str(error)) from None
        except DATABASE_ERRORS as error:
            problems.report(error, self.name)
            raise click.ClickException(postgres_problem(error)) from None


def postgres_problem(error: Exception) -> str:
    """Unlike a page, a command adds Postgres's own words, since whoever runs it can read the database anyway."""
    return printable(f"{problems.explain(error).text} {errors.message(error).splitlines()[0]}")


class When(click.ParamType[datetime]):
    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return times.parse_when(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    try:
        return times.period(since, until)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def printable(text: object) -> str:
    """Escape the characters in a sender's text that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda time: time.astimezone(UTC).isoformat()))
