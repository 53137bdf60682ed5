"""The history folder: append-only, one file per record, merged by copying."""

import hashlib
import json
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from tunewatch.core.atomic import write_atomically
from tunewatch.core.case import Case
from tunewatch.core.errors import UsageError
from tunewatch.core.machine import Machine
from tunewatch.core.record import Record

# This folder has all that is not a record. A machine's folder always ends in a digest.
JOURNALS = "journal"
logger = logging.getLogger(__name__)


class History:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()

    def require_writable(self) -> None:
        """Fail now rather than after the first measurement."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise self._unwritable(error) from error

    def add(self, record: Record) -> Path:
        folder = self._case_folder(record.machine, record.case)
        return self.write(folder, record.started, record.to_json())

    def add_once(self, record: Record) -> bool:
        """Add an imported record, and return False if an earlier import has added it already."""
        data = record.to_json()
        identity = [data[name] for name in ("commit", "method", "pins", "variables", "python")]
        mark = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
        folder = self._case_folder(record.machine, record.case)
        if is_new := not (folder / _file_name(record.started, mark)).exists():
            self.write(folder, record.started, data, mark)
        return is_new

    def write(self, folder: Path, moment: str, data: object, mark: str | None = None) -> Path:
        """Store JSON under a new name that sorts by `moment`. It appears whole or not at all."""
        text = json.dumps(data, allow_nan=False, separators=(",", ":")) + "\n"
        path = folder / _file_name(moment, mark or uuid.uuid4().hex[:8])
        try:
            write_atomically(path, text.encode(), durable=True)
        except OSError as error:
            raise self._unwritable(error) from error
        return path

    def records(self) -> Iterator[Record]:
        """Yield every record. A file that is not one is named in a warning and left alone."""
        return _read(folder / name for folder, names in self.record_files() for name in names)

    def record_files(self) -> Iterator[tuple[Path, list[str]]]:
        """Yield each folder that may have records, with the names of its files."""
        return _json_files(self.folder)

    def newest_first(self, machine: Machine, case: Case) -> Iterator[Record]:
        return _read(sorted(self._case_folder(machine, case).glob("*.json"), reverse=True))

    def _case_folder(self, machine: Machine, case: Case) -> Path:
        identity = json.dumps([case.benchmark, case.params], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        readable = re.sub(r"[^A-Za-z0-9_.]", "_", case.benchmark)[:100].lstrip(".")
        return self.folder / machine.id / f"{readable}-{digest}"

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"cannot write to the history folder {self.folder} ({error.strerror}): "
            'put that right, or name another with --history or the "history" setting'
        )


def _file_name(moment: str, mark: str) -> str:
    return f"{re.sub(r'[^0-9T]', '', moment)[:21]}-{mark}.json"


def _json_files(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Walk the folders by file names alone. Asking for each file's type would be slow."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return
    if found := [name for name in names if name.endswith(".json")]:
        yield folder, found
    for name in sorted(set(names).difference(found, (JOURNALS, ".git"))):
        if not (folder / name).is_symlink():
            yield from _json_files(folder / name)


def _refuse(constant: str) -> None:
    raise ValueError(f"it has {constant} for a number")


def _read(paths: Iterable[Path]) -> Iterator[Record]:
    for path in paths:
        try:
            yield Record.from_json(json.loads(path.read_bytes(), parse_constant=_refuse))
        except (OSError, ValueError, RecursionError) as error:
            logger.warning("skipping %s: %s", path, error)
