"""`flask send`."""

import os
import time
import uuid
from pathlib import Path

import click
import requests

from receiver import settings
from receiver.cli.base import Command, printable
from receiver.destinations import HEADER_NAME, HEADER_VALUE
from receiver.env import is_url
from receiver.payloads import Json
from receiver.sources import Source, providers, samples
from receiver.sources.batches import MOST_EVENTS, TooManyEvents
from receiver.sources.request import Rejected, Request

# The first prefix that matches a Stripe event's type gives its object. `bin/dev`'s stand-in has these sample objects.
STRIPE_OBJECTS = {
    "checkout.session.": ("checkout.session", "cs_sample"),
    "customer.subscription.": ("subscription", "sub_sample"),
    "charge.dispute.": ("dispute", "dp_sample"),
    "charge.refund.": ("refund", "re_sample"),
    "refund.": ("refund", "re_sample"),
    "charge.": ("charge", "ch_sample"),
    "invoice.": ("invoice", "in_sample"),
    "invoice_payment.": ("invoice_payment", "inpay_sample"),
    "credit_note.": ("credit_note", "cn_sample"),
    "customer.": ("customer", "cus_sample"),
    "payment_intent.": ("payment_intent", "pi_sample"),
    "product.": ("product", "prod_sample_plan"),
    "price.": ("price", "price_sample"),
}


@click.command(cls=Command)
@click.argument("what", metavar="TYPE|FILE")
@click.option("--source", "name", help="Whose secret and scheme to use.  [default: stripe, or the only source]")
@click.option("--type", "event_type", help="A FILE's type, for a provider that sends the type in a header.")
@click.option("--repeat", default=1, type=click.IntRange(1, 10_000), help="Send the same event this many times.")
@click.option(
    "--tamper", is_flag=True, help="Change the body after signing it, or use a wrong secret if it is unsigned."
)
@click.option("--url", help="Where the service is.  [default: http://127.0.0.1:$PORT]")
@click.option("--header", "headers", metavar="NAME:VALUE", multiple=True, help="Add a header. May be repeated.")
def send(
    what: str,
    name: str | None,
    event_type: str | None,
    repeat: int,
    tamper: bool,
    url: str | None,
    headers: tuple[str, ...],
) -> None:
    """Sign a made-up event of this TYPE, or a FILE's exact bytes, and post it to the running service."""
    source, event_id = _source(name), f"evt_sent_{uuid.uuid4().hex[:16]}"
    if os.path.isfile(what):  # noqa: PTH113  (pathlib would raise if a type were too long for a path.)
        body = _read(Path(what))
    elif what.lower().endswith((".json", ".txt")) or what.startswith(("/", "./", "../", "~")):
        raise click.ClickException(f"There is no file {what}.")
    else:
        event_type = what
        body = samples.body(source, event_id, what, _payload(source, what, event_id))
    if event_type and not event_type.isprintable():
        raise click.ClickException("A type is one line of text, such as push. To send a body, give its file.")
    try:
        request = samples.signed(source, body, event_id, event_type or "unknown", headers=dict(map(_header, headers)))
        first = next(source.events(request), None)
    except TooManyEvents:
        raise click.ClickException(f"{what} has more than the {MOST_EVENTS:,} events that one batch may.") from None
    except UnicodeDecodeError:
        raise click.ClickException(f"{what} is not UTF-8 text, which is all that Stripe signs: save it so.") from None
    except NotImplementedError as error:
        raise click.ClickException(source.problem or f"{error}.") from None
    if url and not is_url(url):
        raise click.ClickException("--url must start with http:// or https://.")
    if tamper:
        request = _tampered(source, request, event_id)
    service = (url or f"http://127.0.0.1:{os.environ.get('PORT', '').strip() or 8000}").rstrip("/")
    for _ in range(repeat):
        reply = _post(service, source, request)
        about = f"id={samples.stored_id(reply.headers) or first.id} type={first.type}" if first else "no events"
        click.echo(printable(f"{reply.status_code} {reply.text.strip()[:200]}  {about}"))
        if not tamper and not samples.is_accepted(reply.status_code, reply.text):
            raise click.ClickException("The event was not accepted. The web process's log gives the reason.")


def _header(typed: str) -> tuple[str, str]:
    name, colon, value = map(str.strip, typed.partition(":"))
    if not (colon and HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
        raise click.BadParameter("give NAME:VALUE, on one line of ASCII", param_hint="--header")
    return name, value


def _tampered(source: Source, request: Request, event_id: str) -> Request:
    changed = request.with_body(request.body + b" ")
    try:
        source.verify(changed)
    except Rejected:
        return changed
    # This scheme does not sign the body's bytes. Four more characters in front suit a secret in any encoding.
    return source.scheme.sign_request(request, f"1111{source.secrets[0]}", event_id)


def _source(name: str | None) -> Source:
    known = settings.current().sources
    name = (name or (next(iter(known)) if len(known) == 1 else "stripe")).lower()
    if name not in known:
        others = f", or choose --source from: {', '.join(known)}" if known else ""
        near = None if name in providers.ALL else providers.nearest(name)
        hint = f" Did you mean {near}?" if near else ""
        raise click.ClickException(f"There is no source {name}.{hint} Set {name.upper()}_WEBHOOK_SECRET{others}.")
    return known[name]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise click.ClickException(f"{file} cannot be read: {error.strerror}.") from None


def _payload(source: Source, event_type: str, event_id: str) -> Json:
    if source.name != "stripe":
        return {"sample": event_id}  # Two samples must differ, since some sources use the body's hash as the id.
    plain_type = event_type.removeprefix("v1.")
    kind, object_id = next((v for k, v in STRIPE_OBJECTS.items() if plain_type.startswith(k)), ("sample", "sample"))
    data = {"object": {"id": object_id, "object": kind}}
    return {"object": "event", "created": int(time.time()), "livemode": False, "data": data}


def _post(service: str, source: Source, request: Request) -> requests.Response:
    address = service + samples.path(source, request)
    try:
        return requests.post(address, request.body, headers=dict(request.headers), timeout=30, allow_redirects=False)
    except (requests.RequestException, UnicodeError) as error:
        problem = f"Nothing could be sent to {service}{source.path} ({type(error).__name__})."
        raise click.ClickException(f"{problem} Start the web process, or give --url.") from None
