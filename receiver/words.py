"""Wording that alerts, the dashboard and the commands share."""

from itertools import product
from pathlib import Path

# Only the installed package has the Procfile inside it.
PROGRAM = "webhook-receiver" if Path(__file__).with_name("Procfile").exists() else "flask"


def command(arguments: str) -> str:
    """Return a command as the owner must type it."""
    return f"{PROGRAM} {arguments}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spellings(text: str) -> list[str]:
    """Return the text in each case of its letters outside ASCII, which Postgres's `lower` may leave as they are.

    With more than eight such letters there would be too many, so only the usual ways to write a name are returned.
    """
    cases = [[char] if char.isascii() else {char, char.lower(), char.upper()} for char in text]
    mixed = product(*cases) if sum(len(each) > 1 for each in cases) <= 8 else ()
    return sorted({text, text.lower(), text.upper(), text.title(), text.capitalize(), *map("".join, mixed)})
