from concurrent.futures import ThreadPoolExecutor

import pytest

import models
from receiver.migrations import VERSION_TABLE
from receiver_dev.database import temporary_database
from receiver_dev.in_process import migrate_database
from receiver_dev.processes import ROOT

OURS = f"relnamespace = 'public'::regnamespace AND relname NOT LIKE '{VERSION_TABLE}%'"
TABLES = f"""
    SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid))
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE {OURS} AND relkind = 'r' AND attnum > 0 AND NOT attisdropped
    UNION SELECT pg_get_indexdef(oid) FROM pg_class WHERE {OURS} AND relkind = 'i'
    UNION SELECT concat_ws(' ', conname, pg_get_constraintdef(c.oid))
    FROM pg_constraint c JOIN pg_class ON pg_class.oid = conrelid WHERE {OURS}
"""
VIEWS = f"SELECT relname || pg_get_viewdef(oid) FROM pg_class WHERE {OURS} AND relkind = 'v'"


def described(database, query):
    return {line for row in database.sql(query) for line in row.values()}


@pytest.fixture
def empty(postgres):
    with temporary_database(postgres) as database:
        yield database


@pytest.fixture(scope="module")
def migrated(postgres):
    with temporary_database(postgres) as database:
        migrate_database(database.url)
        yield database


def test_schema_sql_is_what_the_migrations_make(migrated, empty):
    empty.sql((ROOT / "schema.sql").read_text())
    for query in (TABLES, VIEWS):
        assert described(empty, query) == described(migrated, query) != set()


def test_the_models_are_what_the_migrations_make(migrated, empty):
    models.metadata.create_all(empty.engine)
    assert described(empty, TABLES) == described(migrated, TABLES)
    for view in (models.billing_access, models.billing_accounts, models.billing_revenue, models.billing_mrr):
        columns = migrated.sql("SELECT column_name FROM information_schema.columns WHERE table_name = %s", view.name)
        assert {row["column_name"] for row in columns} == set(view.c.keys())


@pytest.mark.slow
def test_migrate_may_run_twice_at_once_beside_the_owners_own_alembic(start_service):
    service = start_service(dynos=[], migrated=False)
    service.sql("CREATE TABLE alembic_version AS SELECT 'the owners' AS version_num")
    with ThreadPoolExecutor() as pool:
        said = sorted(pool.map(service.flask, ["migrate", "migrate"]))
    assert said[0].startswith("Applied")
    assert "up to date" in said[1]
    assert service.sql("SELECT * FROM alembic_version") == [{"version_num": "the owners"}]


def test_migrate_with_nothing_to_do_waits_for_no_table(local):
    with local.engine.connect().execution_options(isolation_level="READ COMMITTED") as busy:
        busy.exec_driver_sql("LOCK webhook_events, billing_orders")
        assert "up to date" in local.flask("migrate")
