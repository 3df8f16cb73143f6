"""Large bodies wait on disk. Together they have a budget, and when it runs out the slowest upload is dropped."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from receiver.errors import Refusal

LARGEST_BODIES = 8  # The budget of a web process has room for this many bodies of the largest size.
_lock = threading.Lock()
_uploads: list["Upload"] = []


@dataclass(eq=False)
class Upload:
    file: IO[bytes]
    budget: int
    began: float = field(default_factory=time.monotonic)
    size: int = 0
    is_whole: bool = False
    is_dropped: bool = False

    def write(self, chunk: bytes) -> None:
        with _lock:
            while not self.is_dropped and sum(each.size for each in _uploads) + len(chunk) > self.budget:
                _drop_slowest()
            if self.is_dropped:
                raise Refusal(503, "busy")
            self.file.write(chunk)
            self.size += len(chunk)

    def finish(self) -> None:
        with _lock:
            if self.is_dropped:
                raise Refusal(503, "busy")
            self.is_whole = True
            self.file.seek(0)


@contextmanager
def begin(largest_body: int) -> Iterator[Upload]:
    with tempfile.TemporaryFile() as file:
        upload = Upload(file, LARGEST_BODIES * largest_body)
        with _lock:
            _uploads.append(upload)
        try:
            yield upload
        finally:
            with _lock:
                _uploads.remove(upload)


def _drop_slowest() -> None:
    """Its disk is freed at once. Its thread finds out when the next bytes come, or ends at the deadline for reading."""
    now, unfinished = time.monotonic(), [each for each in _uploads if not (each.is_whole or each.is_dropped)]
    started = [each for each in unfinished if each.size] or unfinished
    slowest = min(started, key=lambda each: each.size / (now - each.began + 1e-6))
    slowest.file.truncate(0)
    slowest.size, slowest.is_dropped = 0, True
