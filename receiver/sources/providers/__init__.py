"""The providers, as data. Each table of the TOML files here is one name that `<SOURCE>_WEBHOOK_SCHEME` takes.

A key in capitals is the setting `<SOURCE>_WEBHOOK_<KEY>`, with the same default. `SCHEME` is a class of `schemes/`.
`SPOOL` is true only if the provider never retries, or its id is known to survive a retry. The other keys are:

title, secret     its name, and what the owner must copy
vector            who published a signed request that the entry was checked against
like, or          an entry to start from, and a second way in which the provider may sign
retries           `never`, or how it tries again after an answer other than 2xx. Without this key we do not know
spool_only_with   a place. A delivery that lacks it is one that a person waits for, and is never spooled
tenant            the path of a field, if ids are unique only for each value of it
one_id_per_body   the id is not signed, so a recent body that comes under another id is a replay
"""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

GENERAL = ("hmac", "token", "basic")  # The owner's own settings describe these schemes.


class Provider(NamedTuple):
    name: str
    settings: dict[str, str]
    ways: list[dict[str, str]]  # Each has the settings of one way to sign.

    @property
    def title(self) -> str:
        return self.settings["title"]


def _load() -> dict[str, Provider]:
    entries: dict[str, dict[str, Any]] = {}
    for file in Path(__file__).parent.glob("*.toml"):
        entries |= tomllib.loads(file.read_text("utf-8"))
    found = {}
    for name, entry in sorted(entries.items()):
        settings: dict[str, Any] = {"SCHEME": "hmac"} | entries.get(entry.get("like", ""), {}) | {"vector": ""} | entry
        other = settings.pop("or", None)
        found[name] = Provider(name, settings, [settings, {"SCHEME": "hmac"} | other] if other else [settings])
    return found


ALL = _load()


def nearest(name: str) -> str | None:
    """The scheme that a mistyped name probably means."""
    plain, names = re.sub(r"[^a-z0-9]", "", name.lower()), [*ALL, *GENERAL]
    close = difflib.get_close_matches(plain, names, 1, 0.75)
    partial = [each for each in names if len(plain) > 3 and (each.startswith(plain) or plain.startswith(each))]
    return next(iter(close + partial), None)
