"""The heartbeat and alerts go on while webhook_events is locked or Postgres is read-only."""

import contextlib

import pytest

from receiver.database import engine
from receiver.monitoring import alerts, health, heartbeat
from receiver.outbox import incidents
from receiver.outbox.incidents import DirectIncident
from receiver_dev.loopback import free_port
from tests.harness.checks import each_once


@contextlib.contextmanager
def read_only(service):
    with service.engine.connect() as admin:
        name = admin.exec_driver_sql("SELECT current_database()").scalar()
        admin.exec_driver_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        engine.reset()
        yield
        admin.exec_driver_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")


@contextlib.contextmanager
def locked(service):
    with service.engine.connect().execution_options(isolation_level="READ COMMITTED") as other:
        other.exec_driver_sql("LOCK webhook_events")
        yield


def test_the_heartbeat_goes_on_while_postgres_is_read_only(local):
    heartbeat.beat()
    local.sql("UPDATE webhook_marks SET at = at - interval '1 hour'")
    with read_only(local):
        alive = []
        for _ in range(2):
            with engine.database().connect() as db:
                alive.append(health.read(db).worker_alive)
            heartbeat.beat()
    assert alive == [False, True]


@pytest.mark.parametrize(
    ("fault", "cause", "with_redis"),
    [(read_only, "read-only", True), (locked, "locked", True), (locked, "locked", False)],
)
def test_one_alert_names_the_cause_and_one_tells_of_the_end(local, monkeypatch, fault, cause, with_redis):
    if not with_redis:
        local.configure(REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    dynos = [DirectIncident("postgres") for _ in range(2 if with_redis else 1)]

    def look(incident):
        monkeypatch.setattr(alerts, "POSTGRES", incident)
        alerts.look_at_postgres()

    with fault(local):
        look(DirectIncident("postgres", after=60))
        assert local.alerts() == []
        for dyno in dynos * 2:
            look(dyno)
        assert [cause in alert for alert in local.alerts()] == [True]
    for dyno in dynos[::-1] * 2:
        look(dyno)
    assert [alert.splitlines()[0] for alert in local.alerts()[1:]] == ["Postgres takes events again"]


def test_a_channel_that_fails_to_take_the_alert_is_tried_until_it_does(local, monkeypatch):
    monkeypatch.setattr(incidents, "TRY_AGAIN_AFTER", 0)
    local.configure(ALERT_URLS=" ".join(f"{local.sink.url.replace('http', 'json')}/{path}" for path in ("up", "down")))
    incident, taken = DirectIncident("postgres"), []
    for status in (500, 200):
        local.sink.statuses["/down"] = status
        for _ in range(2):
            incident.failing("It is down")
        taken.append([len(local.sink.received(path)) for path in ("/up", "/down")])
    assert taken == [[1, 0], [1, 1]]


@pytest.mark.slow
def test_tasks_that_wait_for_the_locked_table_stop_no_other_and_work_resumes(fresh):
    ids = [fresh.processed(fresh.script())["id"]]
    delivery = fresh.sender.event("payments", "scripted", {})
    with locked(fresh):
        (start,) = fresh.sql("SELECT now() + interval '12 s' AS at")  # By then every frequent task has met the lock.
        fresh.until(lambda: fresh.count("webhook_marks WHERE name = 'heartbeat' AND at > %s", start["at"]))
        for _ in range(5):
            fresh.post(delivery.path, delivery.body + b" ", delivery.headers)
        fresh.until(lambda: fresh.alerts("are being rejected"), "an alert is staged and sent")
    each_once(fresh, [*ids, fresh.script()])
