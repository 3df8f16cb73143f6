"""Imports the processors, by name. The web process never does, so a broken module cannot stop ingest."""

import difflib
import importlib
import importlib.util
import os
import re
from importlib.machinery import PathFinder
from pathlib import Path

from receiver import errors, plugins, registry, settings, sources

SECRET_NAME = re.compile("SECRET|TOKEN|KEY|PASS|URL|DSN|AUTH")


class LoadError(Exception):
    """A module of PROCESSORS does not import."""


def load() -> None:
    plugins.check_settings()
    for name in settings.current().processors:
        try:
            _refuse_namesake(name.partition(".")[0])
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            place = f"{error.filename}:{error.lineno}" if isinstance(error, SyntaxError) else errors.kind(error)
            text = _without_secrets(errors.message(error))
            raise LoadError(f"PROCESSORS: {name} does not import ({place}). {text}") from error


def _without_secrets(text: str) -> str:
    """This text is logged. It cannot hold a payload, but may quote a setting that the module read."""
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, f"${name}")
    return text


def _refuse_namesake(package: str) -> None:
    """An owner's `processors.py` beside our installed package of that name would be passed over in silence."""
    if package not in ("processors", "receiver"):
        return
    theirs, ours = PathFinder.find_spec(package, [str(Path.cwd())]), importlib.util.find_spec(package)
    if theirs and ours and Path(theirs.origin or "").resolve() != Path(ours.origin or "").resolve():
        raise ImportError(f"webhook-receiver has a package named {package} too; rename yours, to hooks for one")


def unknown_sources() -> list[str]:
    """Return a complaint for each source that a processor names and no setting turns on."""
    known = [*settings.current().sources, sources.FACTS]
    complaints = []
    for name in sorted({each.source for each in registry.registrations} - set(known)):
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
        complaints.append(f"A processor is for the source {name}, but {name.upper()}_WEBHOOK_SECRET is not set.{guess}")
    return complaints
