"""Obeys or refuses the options of `rq worker`, which are meant for RQ's own loop. We run a loop of our own."""

import os
import sys

import click
from click.core import ParameterSource

from receiver import logs, queue
from receiver.words import PROGRAM

# RQ applies these before it calls us, and the scheduler always runs.
OBEYED = ("config", "worker_class", "path", "pid", "url", "with_scheduler")
RUNS_UNTIL_STOPPED = f"the worker runs until it is stopped. For one pass over what is due, use `{PROGRAM} sweep`"
REFUSED = {
    **dict.fromkeys(("burst", "max_jobs", "max_idle_time"), RUNS_UNTIL_STOPPED),
    **dict.fromkeys(("job_class", "queue_class", "connection_class", "serializer"), "the web process would not match"),
    "exception_handler": "failures are recorded in webhook_events, and SENTRY_DSN reports them",
    "queues": f"the only queue is `{queue.NAME}`. Run a plain `rq worker` for jobs of your own",
}


def apply() -> None:
    """Call this before the settings are read, since `--url` takes the place of REDIS_URL."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if context.get_parameter_source(name) is ParameterSource.DEFAULT or context.params[name] == (queue.NAME,):
            continue
        if name in REFUSED:
            sys.exit(f"`rq worker` cannot take {option.opts[0]} here: {REFUSED[name]}.")
        if name not in OBEYED:  # The rest only tune RQ's own log and bookkeeping, so they need not stop a start.
            logs.warning("option_has_no_effect", option=option.opts[0])
    if url := context.params["url"]:
        os.environ["REDIS_URL"] = url
