"""`flask providers`."""

import shlex

import click
from redis import RedisError

from receiver import env, settings, sources
from receiver.cli.base import printable
from receiver.ingest import offered_secrets
from receiver.sources import providers as known
from receiver.sources.providers import Provider
from receiver.words import PROGRAM

GENERAL = {
    "hmac": "A signature that your settings describe",
    "token": "The secret itself, in a header",
    "basic": "HTTP Basic authentication; the secret is user:password",
}


@click.command()
@click.argument("name", required=False)
def providers(name: str | None) -> None:
    """List the providers with the settings that each needs, or describe one provider or source."""
    if name is None:
        for each in known.ALL.values():
            click.echo(f"{each.name:18}{each.title:20}{' '.join(needed_settings(each))}")
        click.echo()
        for scheme, meaning in GENERAL.items():
            click.echo(f"{scheme:18}{meaning}: <SOURCE>_WEBHOOK_SECRET and <SOURCE>_WEBHOOK_SCHEME={scheme}")
        return
    name = name.lower()
    source = _sources().get(name)
    if provider := known.ALL.get(source.scheme_name if source else name):
        _describe(provider, name)
    elif meaning := GENERAL.get(source.scheme_name if source else name, "A scheme of your own" if source else ""):
        click.echo(f"{meaning}. docs/adding-a-provider.md has its settings.")
    else:
        hint = f"Did you mean {near}?" if (near := known.nearest(name)) else f"`{PROGRAM} providers` lists them."
        raise click.ClickException(f"There is no provider {printable(name)}. {hint}")
    if source and provider and provider.settings["SCHEME"] == "notion":
        _show_offered_secrets(name)


def needed_settings(provider: Provider, source: str = "") -> list[str]:
    endings = ["SECRET"]
    if "{url}" in provider.settings.get("SIGNED", ""):
        endings.append("URL")
    if provider.settings["SCHEME"] == "meta":
        endings.append("VERIFY_TOKEN")
    return [f"{(source or provider.name).upper()}_WEBHOOK_{ending}" for ending in endings]


def _sources() -> dict[str, sources.Source]:
    """The list is most useful before anything is set up, so bad settings do not stop this command."""
    try:
        return dict(settings.current().sources)
    except env.SettingsError:
        return {}


def _describe(provider: Provider, source: str) -> None:
    click.echo(f"{provider.title}, at {sources.OWN_ROUTES.get(source, f'/webhooks/{source}')}")
    click.echo(f"Needs: {' '.join(needed_settings(provider, source))}")
    click.echo(f"Secret: {provider.settings['secret']}")
    for number, way in enumerate(provider.ways):
        click.echo("Or it signs with:" if number else "Built in:")
        for setting in filter(str.isupper, way):
            click.echo(f"  {setting}={shlex.quote(way[setting])}")


def _show_offered_secrets(source: str) -> None:
    try:
        tokens = offered_secrets.newest(source)
    except RedisError:
        raise click.ClickException("Redis, which keeps the verification token, does not answer.") from None
    if not tokens:
        click.echo("No verification token has come in the last hour. Ask Notion to send it again.")
    for token in tokens:
        click.echo(f"Verification token: {token}")
    if tokens:
        click.echo(f"Anyone can send one, so set it as {source.upper()}_WEBHOOK_SECRET only once Notion accepts it.")
