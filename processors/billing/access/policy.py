"""The settings that the views need, copied to a table where SQL can read them."""

from sqlalchemy import select, update

from processors.billing import settings, sync_requests
from processors.billing.access.owner import TABLES
from processors.billing.tables import billing_announced_access, billing_policy
from receiver.database.engine import database


def publish() -> None:
    """Only the worker calls this. A command may run in a shell whose settings must not change everyone's access."""
    config = settings.current()
    if not config.key:
        return
    wanted = {
        "live": config.live,
        "access_statuses": list(config.access_statuses),
        "access_while_collection_paused": config.access_while_collection_paused,
        "product_filter": config.product_filter,
    }
    with database().begin() as db:
        if (stored := db.execute(select(billing_policy)).one())._asdict() != wanted:
            db.execute(update(billing_policy).values(wanted))
            if any(
                db.scalar(select(table).exists().select()) for table in (*TABLES.values(), billing_announced_access)
            ):
                sync_requests.review(db, None, owners=stored.product_filter != config.product_filter)
