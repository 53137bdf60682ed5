"""What the history holds besides records: comparisons, nights, and the user's acceptances."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tunewatch.core.errors import UsageError
from tunewatch.history.store import JOURNALS, History

FORMAT = 1
logger = logging.getLogger(__name__)


class Journal:
    """Append-only like the records: one JSON file an entry."""

    def __init__(self, history: History, *path: str) -> None:
        self._history = history
        self.folder = history.folder.joinpath(JOURNALS, *path)

    def add(self, entry: dict[str, Any]) -> None:
        written = datetime.now(UTC).isoformat(timespec="microseconds")
        self._history.write(self.folder, written, {"format": FORMAT, "written": written, **entry})

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("*.json"))

    def read(self, path: Path) -> dict[str, Any]:
        """A `ValueError` says why the file is no entry."""
        try:
            entry: dict[str, Any] = json.loads(path.read_bytes())
            too_new = entry["format"] > FORMAT
        except (OSError, KeyError, TypeError) as error:
            raise ValueError(f"it is not a journal's entry ({error})") from error
        if too_new:
            raise UsageError(f"{path} has format {entry['format']}: upgrade tunewatch")
        return entry

    def newest_first(self, *needed: str) -> Iterator[dict[str, Any]]:
        """A file without the `needed` fields is named in a warning and left alone."""
        for path in reversed(self.files()):
            try:
                entry = self.read(path)
                if missing := [name for name in needed if name not in entry]:
                    raise ValueError(f"it has no {missing[0]}")
            except ValueError as error:
                logger.warning("skipping %s: %s", path, error)
            else:
                yield entry
