"""The dashboard's forms that have been submitted, each with the answer that it got."""

from datetime import timedelta

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from receiver.admin.tables import webhook_forms
from receiver.database.engine import database
from receiver.payloads import Json, cleaned

KEPT_FOR = timedelta(days=1)  # A form expires sooner than this, so it cannot come again once its row is gone.
c = webhook_forms.c


def claim(digest: str) -> bool:
    """Return true for only one of the requests that submit this form."""
    with database().begin() as db:
        db.execute(delete(webhook_forms).where(c.at < func.now() - KEPT_FOR))
        return bool(db.scalar(insert(webhook_forms).values(digest=digest).on_conflict_do_nothing().returning(c.digest)))


def release(digest: str) -> None:
    with database().begin() as db:
        db.execute(delete(webhook_forms).where(c.digest == digest))


def save_answer(digest: str, answer: Json) -> None:
    with database().begin() as db:
        db.execute(update(webhook_forms).where(c.digest == digest).values(answer=cleaned(answer)))


def answer(digest: str) -> Json | None:
    with database().connect() as db:
        saved: Json | None = db.scalar(select(c.answer).where(c.digest == digest))
        return saved
