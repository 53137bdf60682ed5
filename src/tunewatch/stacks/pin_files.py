"""Find and open the file in which a project pins its packages."""

from collections.abc import Sequence
from pathlib import Path

from tunewatch.stacks.lock_file import LockFile
from tunewatch.stacks.project_files import ProjectFiles
from tunewatch.stacks.requirements_file import RequirementsFile

PinFile = LockFile | RequirementsFile
# The first of these that a project has is taken for its pins.
_USUAL = ("uv.lock", "requirements.txt", "requirements/base.txt", "requirements/prod.txt")


def find_pin_file(root: Path) -> str | None:
    return next((name for name in _USUAL if (root / name).is_file()), None)


def open_pin_file(
    files: ProjectFiles, path: str, project: str, extras: Sequence[str] | None
) -> PinFile:
    """Open a pin file. `project` is the folder of the project's own package."""
    if Path(path).name == "uv.lock":
        return LockFile(files, path, extras)
    return RequirementsFile(files, path, project or ".")
