"""Queues RQ jobs and counts rejections, from a thread of its own so that no answer waits for Redis."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable

from receiver import logs, queue
from receiver.events import EventId
from receiver.ingest.threads import once_per_process
from receiver.monitoring import rejections

PAUSE = 0.025  # Ids gather for this many seconds between rounds.
# Each job costs RQ some twenty round trips. With many ids in one, a rush goes 13% faster (`bench.speed batching`).
IDS_PER_JOB = 50
SHORT_QUEUE = 4  # With no more jobs than this waiting, a worker process is likely to be free.
LONG_QUEUE = 1000  # With more jobs than this waiting, the workers are far behind and will find the rest by sweeping.
LONGEST_HOLD = 1.0  # Ids are held back for at most this many seconds.


def enqueue(keys: Iterable[EventId]) -> None:
    """Hand the ids to the thread that runs `Enqueuer._enqueue`."""
    _enqueuer().keys.extend(keys)
    _enqueuer().has_work.set()


def count_rejection(source: str, reason: str) -> None:
    with _enqueuer().lock:
        _enqueuer().rejected[source, reason] += 1
        _enqueuer().last_rejected[source] = time.time()
    _enqueuer().has_work.set()


def note_unknown_path(path: str) -> None:
    with _enqueuer().lock:
        if len(_enqueuer().last_rejected) < rejections.MOST_PATHS:
            _enqueuer().last_rejected[path] = time.time()
    _enqueuer().has_work.set()


class Enqueuer:
    def __init__(self) -> None:
        self.keys: deque[EventId] = deque(maxlen=10_000)  # While Redis hangs, the oldest ids are left to the sweep.
        self.rejected: rejections.Counts = Counter()
        self.last_rejected: dict[str, float] = {}
        self.lock = threading.Lock()
        self.has_work = threading.Event()
        self.last_enqueued = 0.0
        threading.Thread(target=self._run, name="enqueuer", daemon=True).start()

    def _run(self) -> None:
        healthy = True
        while self.has_work.wait():
            self.has_work.clear()
            try:
                self._enqueue()
                self._flush_rejections()
                healthy = True
            except Exception as error:
                if healthy:
                    logs.warning("redis_unavailable", error=error)
                healthy = False
                self.keys.clear()
            if self.keys or self.last_rejected:
                self.has_work.set()
            time.sleep(PAUSE if healthy else 1)

    def _enqueue(self) -> None:
        if not self.keys:
            return
        waiting = queue.queue().count
        # While other jobs are waiting anyway, holding ids back makes a fuller job that starts no later.
        if (
            waiting > SHORT_QUEUE
            and len(self.keys) < IDS_PER_JOB
            and time.monotonic() < self.last_enqueued + LONGEST_HOLD
        ):
            return
        self.last_enqueued = time.monotonic()
        keys = [self.keys.popleft() for _ in range(len(self.keys))]
        # When there are few ids each gets its own job, so that a slow event keeps no other waiting.
        size = 1 if waiting + len(keys) <= SHORT_QUEUE else IDS_PER_JOB
        if waiting < LONG_QUEUE:
            for start in range(0, len(keys), size):
                queue.enqueue(keys[start : start + size])

    def _flush_rejections(self) -> None:
        with self.lock:
            counts, last = self.rejected.copy(), self.last_rejected.copy()
        if last:
            rejections.add(counts, last)
            with self.lock:
                self.rejected -= counts
                self.last_rejected = dict(self.last_rejected.items() - last.items())


_enqueuer = once_per_process(Enqueuer)
