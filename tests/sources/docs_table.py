"""The table in docs/providers.md, made from the data. `python -m tests.sources.docs_table` prints it."""

from receiver.cli.providers import needed_settings
from receiver.sources.providers import ALL

SIGNS = {"stripe": "time, body", "token": "nothing", "basic": "nothing", "adyen": "eight fields"}
SIGNS |= dict.fromkeys(("standard", "polar", "supabase"), "id, time, body")
WORDS = {"Message-Id": "id", "{url}": "URL", "{timestamp}": "time", "token}": "token", "{body}": "body"}
IDS = {
    "none": "the body's hash",
    "random": "every delivery is new",
}


def signs(way):
    timed = way.get("TIMESTAMP_HEADER") != "none"
    text = way.get("SIGNED", "{timestamp}{body}" if timed else "{body}")
    return SIGNS.get(way["SCHEME"]) or ", ".join(word for mark, word in WORDS.items() if mark in text)


def place(setting):
    """The first choice, with each path cut to its last two steps."""
    first = setting.split()[0]
    names = (".".join(part.partition(":")[2].split(".")[-2:]) for part in first.split("+"))
    short = " + ".join(f"`{name.removeprefix('NotificationRequestItem.').removeprefix('0.')}`" for name in names)
    return IDS.get(first, short + (" …" if len(setting.split()) > 1 else ""))


def table():
    lines = [
        "| Provider | Scheme | Secret | Signs | Id | Type | On conflict | Retries | Spool | Vector |",
        "|---" * 10 + "|",
    ]
    for name, settings, ways in ALL.values():
        also = [f"`{setting.removeprefix(f'{name.upper()}_WEBHOOK')}`" for setting in needed_settings(ALL[name])[1:]]
        cells = (
            settings["title"],
            f"`{name}`",
            ". Also set ".join([settings["secret"], *also]),
            "; or ".join(dict.fromkeys(map(signs, ways))),
            place(settings.get("ID", "body:id")),
            place(settings.get("TYPE", "body:type")),
            f"`{settings['ON_CONFLICT']}`",
            settings.get("retries", "unknown").replace("never", "**never**"),
            "no" if settings.get("SPOOL") != "true" else "some" if "spool_only_with" in settings else "yes",
            settings["vector"] or "none",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
