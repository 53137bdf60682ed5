"""Store what the history holds besides records, such as comparisons, nights and acceptances."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tunewatch.history.reader import with_valid_text
from tunewatch.history.store import JOURNALS, History

FORMAT = 1
logger = logging.getLogger(__name__)


class LaterFormat(ValueError):
    """A later release has written this entry."""


class Journal:
    """A folder of events with one JSON file for each. Like records, they are only ever added."""

    def __init__(self, history: History, *path: str) -> None:
        self._history = history
        self.folder = history.folder.joinpath(JOURNALS, *path)

    def add(self, entry: dict[str, Any]) -> None:
        written = datetime.now(UTC).isoformat(timespec="microseconds")
        self._history.write(self.folder, written, {"format": FORMAT, "written": written, **entry})

    def files(self) -> list[Path]:
        """List the entries' files, oldest first."""
        return sorted(self.folder.glob("*.json"))

    def read(self, path: Path) -> dict[str, Any]:
        """Read one entry, or raise a `ValueError` that says why the file is none."""
        try:
            entry: dict[str, Any] = with_valid_text(json.loads(path.read_bytes()))
            too_new = entry["format"] > FORMAT
        except (OSError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"it is not a journal's entry ({error})") from error
        if too_new:
            raise LaterFormat(f"it has format {entry['format']}: upgrade tunewatch")
        return entry

    def newest_first(self, *needed: str) -> Iterator[dict[str, Any]]:
        """Yield the entries. A file without the `needed` fields is skipped with a warning."""
        for path in reversed(self.files()):
            try:
                entry = self.read(path)
                if missing := [name for name in needed if name not in entry]:
                    raise ValueError(f"it has no {missing[0]}")
            except ValueError as error:
                logger.warning("skipping %s: %s", path, error)
            else:
                yield entry
