"""Billing's commands."""

from processors.billing.cli import access, backfill, decide, link, reconcile

COMMANDS = (
    *(access.access, backfill.backfill, link.link, reconcile.reconcile),
    *(decide.grant, decide.revoke, decide.block, decide.unflag, decide.forget),
)
