"""Wording that alerts, the dashboard and the commands share."""

from pathlib import Path

# Only the installed package has the Procfile inside it.
PROGRAM = "webhook-receiver" if Path(__file__).with_name("Procfile").exists() else "flask"


def command(arguments: str) -> str:
    """Return a command as the owner must type it."""
    return f"{PROGRAM} {arguments}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
