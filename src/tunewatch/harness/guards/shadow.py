"""The shadow: a private copy of the file system, which is filled in only where a run writes.

It mirrors `/`. An entry that the run has not changed is a link to the original, here called a
stand-in. Before a write, the folders on the way become real folders of stand-ins, and the file
becomes a copy. All processes of a run share the shadow, and it is deleted with the run.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from tunewatch.harness.guards.kernel import swap

_MOST_LINKS = 40


class Shadow:
    """A shadow in `root`. Paths inside the `open_folders` are used as they are."""

    def __init__(self, root: Path, open_folders: Sequence[str]) -> None:
        self.root = str(root)
        self._open = tuple(f"{folder.rstrip('/')}/" for folder in open_folders)
        self._thread = threading.local()

    @property
    def is_working(self) -> bool:
        """Whether this thread is inside the shadow's own code, whose paths are final."""
        return getattr(self._thread, "working", False)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        before, self._thread.working = self.is_working, True
        try:
            yield
        finally:
            self._thread.working = before

    def outside(self, path: str) -> str:
        """Return the absolute path by which the user knows a file."""
        path = os.path.abspath(path)  # noqa: PTH100
        return path.removeprefix(self.root) or "/" if self._holds(path) else path

    def is_open(self, path: str) -> bool:
        return f"{self.outside(path)}/".startswith(self._open)

    def for_reading(self, path: str) -> str:
        return path if self.is_open(path) else self.root + self.outside(path)

    def for_entry(self, path: str) -> str:
        """Return the place at which an entry can be made, renamed or removed."""
        if self.is_open(path):
            return path
        parent, name = os.path.split(self.outside(path))
        return f"{self.for_folder(parent)}/{name}"

    def for_folder(self, path: str) -> str:
        """Return a folder's place, once it is a real folder there."""
        return self._owned(path, keep=True)

    def for_writing(self, path: str, keep: bool = True) -> str:
        """Return a file's place, once it is the run's own. Its content is copied if `keep`."""
        return self._owned(path, keep)

    def original_of(self, place: str) -> str | None:
        """Return what a stand-in stands for, or None if `place` is no stand-in."""
        with self.working(), contextlib.suppress(OSError):
            target = os.readlink(place)  # noqa: PTH115
            if self._holds(place) and target.startswith("/") and not self._holds(target):
                return target
        return None

    def _holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.root}/")

    def _owned(self, path: str, keep: bool) -> str:
        """Walk down a path, and replace each stand-in on the way. Real links are followed."""
        if self.is_open(path):
            return path
        with self.working():
            if not os.path.lexists(self.root):
                self._take_over(Path(self.root), Path("/"), keep)
            place, parts = Path(self.root), list(Path(self.outside(path)).parts[1:])
            for _ in range(len(parts) * _MOST_LINKS + _MOST_LINKS):
                if not parts:
                    break
                place /= parts.pop(0)
                if original := self.original_of(str(place)):
                    self._take_over(place, Path(original), keep or bool(parts))
                if place.is_symlink() and not self.original_of(str(place)):
                    target = self.outside(str(place.parent.joinpath(place.readlink(), *parts)))
                    if self.is_open(target):
                        return target
                    place, parts = Path(self.root), list(Path(target).parts[1:])
            return str(place)

    def _take_over(self, place: Path, original: Path, keep: bool) -> None:
        with Path(f"{self.root}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Another process may have done it meanwhile.
            if os.path.lexists(place) and not self.original_of(str(place)):
                return
            draft = Path(f"{self.root}.draft")
            if self._draft(draft, original, keep):
                _put_in_place(draft, place)

    def _draft(self, draft: Path, original: Path, keep: bool) -> bool:
        """Make the run's own version of an entry. A device or a pipe has none."""
        mode = original.lstat().st_mode
        if stat.S_ISLNK(mode):
            target = original.readlink()
            draft.symlink_to(f"{self.root}{target}" if target.is_absolute() else target)
        elif stat.S_ISDIR(mode):
            draft.mkdir()
            with contextlib.suppress(PermissionError):
                for entry in original.iterdir():
                    (draft / entry.name).symlink_to(entry)
        elif not stat.S_ISREG(mode):
            return False
        elif keep:
            shutil.copy2(original, draft)
        else:
            draft.touch()
        return True


def _put_in_place(draft: Path, place: Path) -> None:
    """Replace a stand-in. A rename cannot put a folder in the place of a link."""
    if draft.is_dir() and not draft.is_symlink() and place.is_symlink():
        if swap(draft, place):
            draft.unlink()
            return
        place.unlink()
    draft.replace(place)
