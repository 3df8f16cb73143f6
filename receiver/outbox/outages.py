"""Says when a target has failed for a while and when it is back, and gives up the messages that outlast it."""

from datetime import UTC, datetime

from sqlalchemy import Connection

from receiver import logs, settings, times
from receiver.database.engine import outbox_database
from receiver.outbox import call, rules, sending, targets
from receiver.outbox.stage import stage_alert
from receiver.outbox.targets import State, Target
from receiver.words import counted

ALERT_AFTER = 300


def watch_targets() -> None:
    with outbox_database().begin() as db:
        for state in targets.mark_alerted(db, ALERT_AFTER):
            _report_failing(db, state)
    with outbox_database().begin() as db:
        for state in targets.states(db):
            _give_up_old_messages(db, state)
        # While a new destination rolls out, the workers that do not know it yet fail its messages.
        for target in map(rules.target_of, settings.current().destinations.values()):
            sending.bring_forward(db, target, call.not_set(target))
    with outbox_database().begin() as db:
        targets.forget_idle(db)


def end(db: Connection, target: Target) -> None:
    """The target has answered, so the messages that failed while it was down need not wait for their next try."""
    if not (state := targets.record_answer(db, target)):
        return
    name, lasted = rules.name(target), times.span(state.failing_for)
    if state.down or state.alerted:
        sending.bring_forward(db, target)
        logs.info("destination_back", destination=name, after=lasted)
    if state.alerted:
        text = f"It answers again after {lasted}. What waited for it is being sent."
        _alert(db, target, f"back {state.failing_since}", f"The destination {name} is back", text)


def report_dead(db: Connection, target: Target, reason: str, event_id: str | None) -> None:
    text = (
        f"{reason}; its event was {event_id or 'none'}.\n"
        "Others to the same destination may follow without a further alert today. "
        "Retry them on the dashboard's Outbox page, or with `flask outbox --retry`."
    )
    # Each target gets one alert a day, because all of its messages die when it is down.
    title = f"A {target.channel} ({rules.name(target)}) could not be delivered"
    _alert(db, target, f"{datetime.now(UTC):%F}", title, text)


def _report_failing(db: Connection, state: State) -> None:
    name = rules.name(state.target)
    text = (
        f"{state.last_error}. It has taken nothing for {times.span(state.failing_for)}.\n"
        f"Each message waits for up to {times.span(rules.of(state.target).retry_for)}, and is sent as soon as the "
        "destination answers. Another alert will say when it does."
    )
    logs.warning("destination_failing", destination=name, error=state.last_error)
    _alert(db, state.target, f"failing {state.failing_since}", f"The destination {name} is failing", text)


def _give_up_old_messages(db: Connection, state: State) -> None:
    """Probes spend no tries, so the messages of a target that is down are given up by their age."""
    limit = rules.of(state.target).retry_for
    if state.paused_at or not (state.down and state.failed_lately) or state.failing_for < limit:
        return
    reason = f"{state.last_error}. Given up after {times.span(limit)}"
    if event_ids := sending.give_up(db, state.target, limit, reason):
        logs.warning("messages_given_up", destination=rules.name(state.target), count=len(event_ids))
        others = f", with {counted(len(event_ids) - 1, 'other message')}" if event_ids[1:] else ""
        report_dead(db, state.target, reason + others, event_ids[0])


def _alert(db: Connection, target: Target, occasion: str, title: str, text: str) -> None:
    if target.channel != "alert":  # An alert about a failed alert would fail in the same way.
        key = f"undelivered {target.channel} {target.name} {occasion}"
        stage_alert(db, key, title, f"{text} {settings.current().admin_link('outbox')}".strip())
