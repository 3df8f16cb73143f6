"""Brings the schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, text
from sqlalchemy.schema import CreateIndex

from receiver.database.engine import database
from receiver.env import SettingsError
from receiver.events.tables import webhook_events

VERSION_TABLE = "webhook_receiver_version"  # not Alembic's default: the owner's app may share the database
OLDEST_POSTGRES = 14
MIGRATIONS = Path(__file__).parent
VALID_INDEXES = """SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
                   WHERE indrelid = 'webhook_events'::regclass AND indisvalid"""


def migrate() -> list[str]:
    """Apply what is missing, in one transaction, and return the names of the migrations that were applied."""
    with database().begin() as db:
        _check_server(db)
        db.execute(text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))"), {"name": VERSION_TABLE})
        # A change that waits for a table makes every delivery queue behind it, so it gives up early.
        db.execute(text("SET LOCAL lock_timeout = '3s'"))
        if missing := pending(db):
            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")
    _build_indexes()
    return missing


def _build_indexes() -> None:
    """Build the indexes that `webhook_events` lacks. A migration would stop deliveries while it did that."""
    with database().begin() as guard:
        # A second `migrate` must not wait here, because the build would in turn wait for its statement to end.
        if not guard.scalar(text("SELECT pg_try_advisory_xact_lock(hashtextextended('webhook indexes', 0))")):
            return
        guard.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        with database().connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            valid = set(db.scalars(text(VALID_INDEXES)))
            for index in webhook_events.indexes:
                if index.name not in valid:
                    db.exec_driver_sql(f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}")  # A build was cut short.
                    db.exec_driver_sql(str(CreateIndex(index).compile(db)).replace("INDEX", "INDEX CONCURRENTLY", 1))


def pending(db: Connection) -> list[str]:
    """The migrations not applied yet. None if a later release has migrated further, as after a rollback."""
    applied = MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}).get_current_revision()
    known = [script.revision for script in ScriptDirectory(str(MIGRATIONS)).walk_revisions()][::-1]
    if applied is None:
        return known
    return known[known.index(applied) + 1 :] if applied in known else []


def _check_server(db: Connection) -> None:
    if (db.dialect.server_version_info or ()) < (OLDEST_POSTGRES,):
        raise SettingsError(f"DATABASE_URL must name Postgres {OLDEST_POSTGRES} or later.")
    if db.scalar(text("SHOW server_encoding")) != "UTF8":
        raise SettingsError("DATABASE_URL must name a UTF8 database; `createdb -E UTF8 -T template0 NAME` makes one.")
