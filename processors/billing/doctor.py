"""Stripe's part of `flask doctor`."""

import difflib
from collections.abc import Collection, Iterator
from typing import Any, get_args

from processors.billing import mail_templates, settings
from processors.billing.stripe import watches
from processors.billing.stripe.client import HINTS, Api, StripeRefused, StripeUnavailable
from processors.billing.stripe.event_types import TYPES, is_needed
from receiver import registry
from receiver import settings as receiver_settings
from receiver.plugins import Finding
from receiver.sources import OWN_ROUTES
from receiver.words import PROGRAM

API = Api(tries=1)
# We read or expand each of these, and a restricted key needs the permission that is named beside it.
PERMISSIONS = {
    "checkout/sessions": "Checkout Sessions",
    "subscriptions": "Subscriptions",
    "invoices": "Invoices",
    "invoice_payments": "Invoices",
    "payment_intents": "Payment Intents",
    "refunds": "Charges and Refunds",
    "disputes": "Payment Disputes",
    "customers": "Customers",
    "products": "Products",
    "prices": "Prices",
    "events": "Events",
}
# Billing works without these. Each has the permission's name, and what is missed.
OPTIONAL_PERMISSIONS = {
    "entitlements/features": ("Entitlements and Features", "features come only from metadata"),
    "credit_notes": ("Credit notes", "a credit note's own refund cannot be told from another refund"),
    "balance_transactions": ("Balance", "the rest of a partial capture is told from a refund only by its amount"),
    "test_helpers/test_clocks": ("Test Clocks", "reconcile leaves out what is on a test clock"),
}
ALLOW = "Edit the restricted key in Stripe's dashboard, and allow Read on"
ADD = f"Add them to the endpoint in Stripe's dashboard, then run `{PROGRAM} backfill`."
EXAMPLES = 8  # A pattern is shown with at most this many of its types.


def check() -> Iterator[Finding]:
    config, receiving = settings.current(), "stripe" in receiver_settings.current().sources
    if not config.key:
        if receiving:
            remedy = "Set it to a secret key, or to a restricted key that may read."
            yield Finding("fail", "Stripe key", "STRIPE_SECRET_KEY is not set, so billing events will die", remedy)
        return
    if not receiving:
        yield Finding("warn", "Stripe", "STRIPE_WEBHOOK_SECRET is not set", "Set it, or no event can be received.")
    try:
        yield from _key()
        yield from _endpoint()
    except StripeUnavailable as error:
        yield Finding("fail", "Stripe", str(error), "Check the network, STRIPE_API_BASE and Stripe's status page.")
    except StripeRefused as error:
        yield Finding("fail", "Stripe key", str(error), "Copy STRIPE_SECRET_KEY anew from Stripe's dashboard.")


def check_mails() -> Iterator[Finding]:
    """Name the owner's templates that are in use, and any that look as if they were meant to be."""
    config = mail_templates.current()
    if not config.folder:
        return
    theirs = sorted(path.name for path in config.folder.iterdir())
    used = [file for file in theirs if file in mail_templates.FILES and file.partition(".")[0] in config.names]
    yield Finding("ok" if used else "warn", "Mail templates", f"in use: {', '.join(used) or 'none'}")
    for file in (file for file in theirs if file not in used):
        close = difflib.get_close_matches(file.lower(), mail_templates.FILES, 1, 0.85)
        if file in mail_templates.FILES:
            yield Finding("warn", "Mail templates", f"{file} is not used", "Add its mail to BILLING_MAILS.")
        elif close and close[0] not in theirs:
            yield Finding("warn", "Mail templates", f"{file} is not used", f"Did you mean to name it {close[0]}?")


def _key() -> Iterator[Finding]:
    if lacking := {name: refusal for path, name in PERMISSIONS.items() if (refusal := _refusal(path))}:
        remedy = f"{ALLOW} each. {next(iter(lacking.values()))}"
        yield Finding("fail", "Stripe key", f"STRIPE_SECRET_KEY may not read: {', '.join(sorted(lacking))}", remedy)
    else:
        mode = "live" if settings.current().live else "test"
        yield Finding("ok", "Stripe key", f"{mode} mode, and may read all that is needed")
    for path, (name, harm) in OPTIONAL_PERMISSIONS.items():
        if not (path.startswith("test_") and settings.current().live) and (refusal := _refusal(path)):
            remedy = f"{ALLOW} {name}, then run `{PROGRAM} reconcile`. {refusal}"
            yield Finding("warn", "Stripe key", f"STRIPE_SECRET_KEY may not read {name}, so {harm}", remedy)


def _refusal(path: str) -> str | None:
    """Return Stripe's own words if the key may not read this, because they name the permission."""
    try:
        API.get(path, limit=1)
    except StripeRefused as error:
        if error.status != 403:
            raise
        return str(error).removesuffix(HINTS[403]).strip()
    return None


def _endpoint() -> Iterator[Finding]:
    subject, route, public_url = "Stripe endpoint", OWN_ROUTES["stripe"], receiver_settings.current().public_url
    try:
        endpoints = API.all("webhook_endpoints")
    except StripeRefused:
        later = ", ".join(pattern for pattern in watches.patterns() if not is_needed(pattern))
        by_hand = f" By hand, check that it also sends: {later}" if later else ""
        remedy = f"Allow Read on Webhook Endpoints to check it.{by_hand}"
        yield Finding("warn", subject, "the key may not list endpoints", remedy)
        return
    ours = [each for each in endpoints if each["url"].partition("?")[0].rstrip("/").endswith(public_url + route)]
    # A Connect endpoint belongs to the platform's application, and gets none of the account's own events.
    for_connect = [each for each in ours if each.get("application")]
    ours = [each for each in ours if each not in for_connect]
    enabled = [each for each in ours if each["status"] == "enabled"]
    if for_connect and not ours:
        remedy = "Add an endpoint with the same URL for events on your own account."
        yield Finding("fail", subject, f"{for_connect[0]['id']} is for Connect, so your own sales are not sent", remedy)
    elif not ours:  # This is only a warning, because `stripe listen` and thin destinations are not in the list.
        remedy = "Add one in Stripe's dashboard, unless you use `stripe listen` or a thin destination."
        yield Finding("warn", subject, f"none has a URL that ends in {public_url}{route}", remedy)
    elif not enabled:
        yield Finding(
            "fail", subject, f"{ours[0]['id']} is disabled", f"Enable it at Stripe, then run `{PROGRAM} backfill`."
        )
    else:
        yield from _types(subject, enabled[0]["id"], {name for each in enabled for name in each["enabled_events"]})


def _types(subject: str, endpoint: str, sent: Collection[str]) -> Iterator[Finding]:
    # The receiver's own check has loaded the processors by now.
    owners = {pattern: _matches(pattern) for pattern in watches.owners_patterns()}
    if unknown := [pattern for pattern, types in owners.items() if not types and pattern not in sent]:
        remedy = "Check the spelling in @on. A type that is newer than the stripe package is fine."
        yield Finding("warn", "Processors", f"no known type of Stripe event matches: {', '.join(unknown)}", remedy)
    wanted = {name: [name] for name in TYPES} | owners
    lacking = {p: unsent for p, types in wanted.items() if (unsent := [name for name in types if name not in sent])}
    if "*" in sent or not lacking:
        count = len({name for types in wanted.values() for name in types})
        yield Finding("ok", subject, f"{endpoint} sends all {count} event types")
        return
    if essential := [name for name in lacking if is_needed(name)]:
        yield Finding("fail", subject, f"{endpoint} does not send: {', '.join(essential)}", ADD)
    if others := [_listed(pattern, types) for pattern, types in lacking.items() if pattern not in essential]:
        remedy = f"{ADD} Until then, only a backfill finds them."
        yield Finding("warn", subject, f"{endpoint} does not send: {', '.join(others)}", remedy)


def _matches(pattern: str) -> list[str]:
    return [name for name in stripe_types() if registry.type_matches(pattern, name)]


def stripe_types() -> list[str]:
    """Return every type that an endpoint can ask for, which the SDK lists in the type of a parameter."""
    from stripe.params import WebhookEndpointCreateParams  # Only this command needs it.

    def strings(annotation: Any) -> list[str]:
        return [annotation] if isinstance(annotation, str) else [s for a in get_args(annotation) for s in strings(a)]

    return [name for name in strings(WebhookEndpointCreateParams.__annotations__["enabled_events"]) if name != "*"]


def _listed(pattern: str, types: list[str]) -> str:
    more = f" and {len(types) - EXAMPLES} more" if len(types) > EXAMPLES else ""
    return pattern if types == [pattern] else f"{pattern} ({', '.join(types[:EXAMPLES])}{more})"
