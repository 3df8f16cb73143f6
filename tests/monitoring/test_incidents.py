"""When a person hears of an incident."""

import pytest

from receiver.database.engine import database
from receiver.outbox.incidents import Incident


@pytest.mark.parametrize(
    ("incident", "minutes", "alerts"),
    [
        (Incident("at once"), "xxx..x", "A..O.A"),
        (Incident("patient", after=120), "xx.xxxx.", ".....A.O"),
        (Incident("repeating", every=180), "xxxxxxx", "A..A..A"),
        (Incident("flapping", calm=120), "x.x.x...", "A.....O."),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_an_incident_alerts_by_its_rules_and_its_end_is_told_only_after_an_alert(local, incident, minutes, alerts):
    told = ""
    for minute in minutes:
        with database().begin() as db:
            incident.failing(db, "A") if minute == "x" else incident.over(db, "O")
        staged = local.sql("DELETE FROM webhook_outbox RETURNING message ->> 'title' AS title")
        told += "".join(row["title"] for row in staged) or "."
        local.age_marks(60)
    assert told == alerts
