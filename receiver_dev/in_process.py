"""Running the service's code in this process, with settings of our choosing."""

import contextlib
import functools
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from unittest.mock import patch

from receiver.database import engine
from receiver.ingest import enqueuer
from receiver.migrations import migrate
from receiver.monitoring import rejections

NO_DOTENV = {"PYTHON_DOTENV_DISABLED": "1", "FLASK_SKIP_DOTENV": "1"}
CachedFunction = type(functools.cache(print))


def use(environment: Mapping[str, str]) -> None:
    """Replace the whole environment, and forget the settings, clients and connections that came from the old one."""
    environment = dict(environment)
    os.environ.clear()
    os.environ.update(environment)
    engine.reset()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("receiver", "processors"):
            for value in vars(module).values():
                if type(value) is CachedFunction:
                    value.cache_clear()


@contextlib.contextmanager
def configured(environment: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    # The enqueuer's thread would outlive this block, and then write to the Redis of the developer's own settings.
    with patch.multiple(
        enqueuer, enqueue=lambda keys: None, count_rejection=_count_rejection, note_unknown_path=_note_path
    ):
        use({**environment, **NO_DOTENV})
        try:
            yield
        finally:
            use(before)


def _count_rejection(source: str, reason: str) -> None:
    rejections.add(Counter([(source, reason)]), {source: time.time()})


def _note_path(path: str) -> None:
    rejections.add(Counter(), {path: time.time()})


def migrate_database(url: str) -> None:
    """A second quicker than `flask migrate`, which has to import everything again."""
    with configured({"DATABASE_URL": url}):
        migrate()
