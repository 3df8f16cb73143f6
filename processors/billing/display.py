"""Money and links, as a person reads them."""

from urllib.parse import quote

from processors.billing.ledger.records import Record

# These lists are Stripe's, which differ from ISO's. For example, Stripe counts ISK and UGX in hundredths.
DECIMALS = dict.fromkeys("bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf".split(), 0)  # noqa: SIM905
DECIMALS |= dict.fromkeys(("bhd", "jod", "kwd", "omr", "tnd"), 3)
PAGES = {
    "cus": "customers",
    "sub": "subscriptions",
    "in": "invoices",
    "pi": "payments",
    "ch": "payments",
    "py": "payments",
    "dp": "disputes",
    "du": "disputes",
    "prod": "products",
    "evt": "events",
}


def money(minor_units: int, currency: str | None) -> str:
    decimals = DECIMALS.get((currency or "").lower(), 2)
    return f"{minor_units / 10**decimals:.{decimals}f} {(currency or '').upper()}".strip()


def stripe_link(object_id: str, livemode: bool, account_id: str | None) -> str:
    """Link to the object's page in Stripe's dashboard, or to a search for it if its kind has none.

    Without the account in the path, Stripe opens whichever account or sandbox the reader used last.
    """
    page = PAGES.get(object_id.partition("_")[0])
    path = f"{page}/" if page else "search?query="
    home = filter(None, ("https://dashboard.stripe.com", account_id, None if livemode else "test"))
    return f"{'/'.join(home)}/{path}{quote(object_id, safe='')}"


def whose(record: Record) -> str:
    return f"account {record.account or 'unknown'}, customer {record.customer_id or 'none'}"
