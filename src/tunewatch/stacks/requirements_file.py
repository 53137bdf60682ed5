"""Hand a requirements file to uv. Only the paths and the sources in it are looked at here."""

import json
import os
import posixpath
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

from tunewatch.stacks.folders import content_key
from tunewatch.stacks.git_checkouts import with_sha_256_checkout
from tunewatch.stacks.installer import Installer, InstallError
from tunewatch.stacks.project_files import ProjectFiles
from tunewatch.stacks.sides import frozen_address
from tunewatch.stacks.sources import PinnedSources

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[ =]*(?!\w+://)([^ =].*)")
_SOURCE = re.compile(r"(-i|--index-url|--extra-index-url|-f|--find-links)[ =]*(\S.*)")
_EDITABLE = re.compile(r"^(-e|--editable)[ =]*")
_LOCAL = re.compile(
    r"(?P<name>[\w.-]+(\[.*\])? *@ *)?(?P<scheme>file:(//)?)?"
    r"(?P<path>[\w.-]*/[^\[;#]*?|\.\.?|[\w.+-]+\.(whl|tar\.gz|zip))"
    r"(?P<extras>\[.*\])?(?P<rest>#.*| *;.*| +--.*)?"
)
_GIT = re.compile(r"git\+\w+://[^\s;]+")


@dataclass(frozen=True)
class RequirementsFile:
    """A file at `path`, with those that it includes. `project` is the project's own folder."""

    files: ProjectFiles
    path: str
    project: str = "."

    def digest(self) -> str:
        """Return a digest of all that the file would install from, with git's branches of today."""
        parts = []
        for _, line in self._every_line(self.path):
            if local := self._local_path(line):
                is_own = self._is_project(local)
                parts.append(self.files.digest(f"{local}/pyproject.toml" if is_own else local))
            parts.append(_with_commit(line))
        return content_key(parts)

    def sources(self) -> PinnedSources:
        found: dict[str, list[str]] = {"index": [], "extra": [], "links": []}
        lines = [*self._every_line(self.path)]
        for path, line in lines:
            if option := _SOURCE.fullmatch(os.path.expandvars(line)):
                kind = "extra" if "extra" in option[1] else "links" if "f" in option[1] else "index"
                found[kind].append(self._place(option[2].strip("\"'"), path))
        index, extra, links = found.values()
        no_index = any(line == "--no-index" for _, line in lines)
        return PinnedSources(index[-1] if index else None, (*extra,), (*links,), no_index)

    def arguments(self, installer: Installer, scratch: Path, without: list[str]) -> list[str]:
        """Return the arguments with which uv installs the file, `without` these packages."""
        (scratch / "excluded.txt").write_text("\n".join(without))
        copy = self._copy(self.path, scratch)
        return [f"--requirements={copy}", f"--excludes={scratch / 'excluded.txt'}"]

    def _copy(self, path: str, scratch: Path) -> Path:
        """Write a copy whose paths lead to this commit's files. The sources travel apart."""
        copy, lines = scratch / content_key(path) / posixpath.basename(path), []
        copy.parent.mkdir(exist_ok=True)
        for line in self._lines(path):
            if include := _INCLUDE.fullmatch(line):
                other = self._copy(_beside(path, include[2]), scratch)
                lines.append(f"{include[1]} {os.path.relpath(other, copy.parent)}")
            elif not _SOURCE.fullmatch(line):
                lines += self._requirements(line, scratch)
        copy.write_text("\n".join(lines), encoding="utf-8")
        return copy

    def _requirements(self, line: str, scratch: Path) -> list[str]:
        local, parts = self._local_path(line), _LOCAL.fullmatch(line)
        if not (local and parts):
            return [with_sha_256_checkout(_with_commit(line), scratch)]
        if self._is_project(local):
            return _dependencies(self.files.read(f"{local}/pyproject.toml"), parts["extras"] or "")
        place = self.files.to_build(local, scratch).resolve().as_uri()
        return [f"{parts['name'] or ''}{place}{parts['extras'] or ''}{parts['rest'] or ''}"]

    def _every_line(self, path: str, including: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
        if path in including:
            raise InstallError(f"{path} includes itself")
        for line in self._lines(path):
            yield path, line
            if include := _INCLUDE.fullmatch(line):
                yield from self._every_line(_beside(path, include[2]), (*including, path))

    def _lines(self, path: str) -> list[str]:
        """Return whole lines without comments. An overlay holds copies, so nothing is editable."""
        if (content := self.files.read(path)) is None:
            raise InstallError(f"{path} does not exist")
        text = content.decode(json.detect_encoding(content), errors="replace")
        bare = "\n".join(re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines())
        return [_EDITABLE.sub("", line.strip()) for line in bare.replace("\\\n", " ").split("\n")]

    def _local_path(self, line: str) -> str | None:
        """Return the path of a line that names a folder or an archive of the project's."""
        if not (parts := _LOCAL.fullmatch(line)) or line.startswith("-"):
            return None
        path = posixpath.normpath(url2pathname(parts["path"]) if parts["scheme"] else parts["path"])
        return path if self.files.has(path) else None

    def _is_project(self, path: str) -> bool:
        return (self.files.root / path).resolve() == (self.files.root / self.project).resolve()

    def _place(self, place: str, named_in: str) -> str:
        """Return an address. A folder is looked for beside the file, and then in the project."""
        folders = (self.files.root / each for each in (_beside(named_in, place), place))
        return place if "://" in place else str(next(filter(Path.exists, folders), place))


def _beside(path: str, other: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), other.strip("\"'")))


def _with_commit(line: str) -> str:
    return _GIT.sub(lambda address: frozen_address(os.path.expandvars(address[0])), line)


def _dependencies(pyproject: bytes | None, extras: str) -> list[str]:
    """List what the project declares. It comes from its own commit, and is not installed."""
    try:
        project = tomllib.loads((pyproject or b"").decode("utf-8-sig")).get("project", {})
    except ValueError as error:
        raise InstallError(f"pyproject.toml is not valid ({error})") from error
    optional = project.get("optional-dependencies", {})
    chosen = (optional.get(name, []) for name in re.findall(r"[\w.-]+", extras))
    return [line for lines in (project.get("dependencies", []), *chosen) for line in lines]
