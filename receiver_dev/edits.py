"""Notices that the owner's code has been edited."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

NOT_THEIRS = ("node_modules", "__pycache__", "site-packages")


class Edits:
    """Watches the Python files of this folder, and of any module of PROCESSORS that lives elsewhere."""

    def __init__(self, modules: Sequence[str]) -> None:
        specs = (PathFinder.find_spec(name.partition(".")[0], sys.path) for name in modules)
        places = (place for spec in specs if spec for place in spec.submodule_search_locations or [spec.origin or ""])
        self.places = {Path.cwd(), *map(Path, places)}
        self.seen = dict(self._times())

    def take(self) -> list[Path]:
        """Return the files that have been changed, made or deleted since the last call."""
        before, self.seen = self.seen, dict(self._times())
        return sorted({path for path, _ in before.items() ^ self.seen.items()})

    def _times(self) -> Iterator[tuple[Path, int]]:
        for path in (path for place in self.places for path in _python_files(place)):
            with suppress(OSError):  # An editor may replace a file while we look.
                yield path, path.stat().st_mtime_ns


def _python_files(place: Path) -> Iterator[Path]:
    if place.is_file():
        yield place
    for folder, folders, files in os.walk(place):
        is_environment = "pyvenv.cfg" in files
        folders[:] = [name for name in folders if not (is_environment or name.startswith(".") or name in NOT_THEIRS)]
        yield from (Path(folder, name) for name in files if name.endswith(".py") and not name.startswith("."))
