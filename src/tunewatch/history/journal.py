"""What the history holds besides records: comparisons, nights, and the user's acceptances."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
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

    def newest_first(self, *needed: str) -> Iterator[dict[str, Any]]:
        """A file without the `needed` fields is named in a warning and left alone."""
        for path in sorted(self.folder.glob("*.json"), reverse=True):
            try:
                entry = json.loads(path.read_bytes())
                too_new = entry["format"] > FORMAT
                missing = [] if too_new else [name for name in needed if name not in entry]
            except (OSError, ValueError, KeyError, TypeError) as error:
                logger.warning("skipping %s: %s", path, error)
                continue
            if too_new:
                raise UsageError(f"{path} has format {entry['format']}: upgrade tunewatch")
            if missing:
                logger.warning("skipping %s: it has no %s", path, missing[0])
            else:
                yield entry
