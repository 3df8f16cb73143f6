"""An account's access body: what `/api/access` answers, `access.changed` carries and the history keeps."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, Literal, Self

import msgspec
from sqlalchemy import Connection, Row, text

# `billing_accounts` has both flags, but Postgres takes longer to plan that view than to run this whole query.
BODIES = """
    SELECT wanted.account,
           coalesce((SELECT max(version) FROM billing_access_history WHERE account = wanted.account), 0) AS version,
           EXISTS (SELECT FROM billing_dispute_accounts WHERE account = wanted.account AND flags_account OFFSET 0)
               AS flagged,
           EXISTS (SELECT FROM billing_decisions WHERE id = wanted.account AND action = 'block' OFFSET 0) AS blocked,
           (SELECT coalesce(json_agg(held), '[]') FROM billing_access held WHERE account = wanted.account) AS grants
           {more}
    FROM {accounts} wanted (account)
"""
LAST = "(SELECT body FROM billing_access_history WHERE account = wanted.account ORDER BY version DESC LIMIT 1) AS last"
# An account without a version is listed only while something names it.
A_PAGE = """(
    SELECT id COLLATE "default" FROM billing_told told
    WHERE kind = 'access' AND id > :after
      AND (EXISTS (SELECT FROM billing_access_history WHERE account = told.id COLLATE "default" OFFSET 0)
           OR EXISTS (SELECT FROM billing_accounts WHERE account = told.id COLLATE "default" OFFSET 0))
    ORDER BY told.id LIMIT :limit
)"""
ONE = text(BODIES.format(more="", accounts="(VALUES (CAST(:account AS text)))"))
PAGE = text(BODIES.format(more="", accounts=A_PAGE))
WITH_LAST = text(BODIES.format(more=f", {LAST}", accounts="unnest(CAST(:accounts AS text[]))"))


class Grant(msgspec.Struct, frozen=True):
    """One item that the account may use, whoever sold or gave it."""

    id: str
    kind: Literal["order", "subscription", "invoice", "grant"]
    granted_by: str
    product_id: str | None
    product_name: str | None
    price_id: str | None
    lookup_key: str | None
    features: list[str]
    quantity: int | None
    ends_at: datetime | None


class Access(msgspec.Struct, frozen=True):
    """What an account may use. A body with a higher version is never older."""

    account: str | None
    version: int
    products: list[str]
    features: list[str]
    flagged: bool
    blocked: bool
    grants: list[Grant]

    def at_version(self, version: int) -> Self:
        return msgspec.structs.replace(self, version=version)


def made_of(
    account: str | None, version: int = 0, flagged: bool = False, blocked: bool = False, grants: Iterable[Grant] = ()
) -> Access:
    held = sorted(grants, key=lambda each: each.id)
    products = sorted({each.product_id for each in held if each.product_id})
    features = sorted({name for each in held for name in each.features})
    return Access(account, version, products, features, flagged, blocked, held)


def from_row(row: Row[Any]) -> Access:
    return made_of(row.account, row.version, row.flagged, row.blocked, msgspec.convert(row.grants, list[Grant]))


def from_history(account: str, version: int, stored: dict[str, Any] | None, at: datetime | None = None) -> Access:
    """With `at`, a grant that had lapsed by then is left out, though the version that says so came a moment later."""
    if not stored:
        return made_of(account)
    grants = msgspec.convert(stored["grants"], list[Grant])
    held = [each for each in grants if not (at and each.kind == "grant" and each.ends_at and each.ends_at <= at)]
    return made_of(account, version, stored["flagged"], stored["blocked"], held)


def for_history(access: Access) -> dict[str, Any]:
    return {"flagged": access.flagged, "blocked": access.blocked, "grants": msgspec.to_builtins(access.grants)}


def of(db: Connection, account: str) -> Access:
    return from_row(db.execute(ONE, {"account": account}).one())


def with_last_version(db: Connection, accounts: Collection[str]) -> dict[str, tuple[Access, Access]]:
    """Return each account's body as it is now, and as its newest version has it."""
    rows = db.execute(WITH_LAST, {"accounts": sorted(accounts)})
    return {row.account: (from_row(row), from_history(row.account, row.version, row.last)) for row in rows}
