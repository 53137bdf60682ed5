"""The pins of a project's own requirements file or uv.lock."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement

from tunewatch.core.secrets import without_credentials
from tunewatch.core.stack import TRACKED, canonical_name

Read = Callable[[str], bytes | None]
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[ =]*(.+)")


class Wanted(NamedTuple):
    """The `pins` to install, and the `constraints` that hold only for what is needed anyway."""

    pins: list[Requirement]
    constraints: list[Requirement]


def read_pins(path: str, read: Read) -> Wanted:
    """Read a file of pins through `read`, or raise a `ValueError` that says what is wrong."""
    if path.endswith(".lock"):
        try:
            return _from_lock(tomllib.loads(_text(path, read))["package"])
        except (tomllib.TOMLDecodeError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a lock file of uv ({error})") from error
    found = list(_requirements(path, read, constraining=False, including=()))
    return Wanted(*([each for each, kind in found if kind is wanted] for wanted in (False, True)))


def _text(path: str, read: Read) -> str:
    content = read(path)
    if content is None:
        raise ValueError(f"{path} does not exist")
    return content.decode(json.detect_encoding(content), errors="replace")


def _requirements(
    path: str, read: Read, constraining: bool, including: tuple[str, ...]
) -> Iterator[tuple[Requirement, bool]]:
    if path in including:
        raise ValueError(f"{path} includes itself")
    pending = ""
    for number, part in enumerate([*_text(path, read).splitlines(), ""], start=1):
        pending += re.sub(r"(^|\s)#.*", "", part).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = re.split(r"\s--\w", pending.strip())[0], ""
        if include := _INCLUDE.fullmatch(line):
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), include[2]))
            limits = constraining or include[1] in ("-c", "--constraint")
            yield from _requirements(other, read, limits, (*including, path))
        # The rest are options, and the project itself, which comes from its commit.
        elif line and not line.startswith(("-", ".")):
            try:
                requirement = Requirement(line)
            except ValueError as error:
                shown = without_credentials(line)
                raise ValueError(
                    f"{path}, line {number}: {shown!r} is not a requirement"
                ) from error
            if not requirement.marker or requirement.marker.evaluate():
                requirement.marker = None
                yield requirement, constraining


def _from_lock(packages: list[dict[str, Any]]) -> Wanted:
    """Pin the stack and the project's own dependencies. The rest of the lock only constrains."""
    own = [each for each in packages if each["source"].keys() & {"editable", "virtual"}]
    needed = {*TRACKED} | {
        dependency["name"]
        for each in own
        for dependency in each.get("dependencies", [])
        if Marker(dependency.get("marker", "python_version > '0'")).evaluate()
    }
    wanted = Wanted([], [])
    for package in packages:
        forks = [Marker(each).evaluate() for each in package.get("resolution-markers", [])]
        if (any(forks) or not forks) and (pin := _locked(package)):
            (wanted.pins if canonical_name(pin.name) in needed else wanted.constraints).append(pin)
    return wanted


def _locked(package: dict[str, Any]) -> Requirement | None:
    name, source = package["name"], package["source"]
    if "git" in source:
        address = urlsplit(source["git"])
        inside = re.search(r"subdirectory=[^&]+", address.query)
        repository = f"{address.scheme}://{address.netloc}{address.path}"
        return Requirement(
            f"{name} @ git+{repository}@{address.fragment}" + (f"#{inside[0]}" if inside else "")
        )
    if "url" in source:
        return Requirement(f"{name} @ {source['url']}")
    return Requirement(f"{name}=={package['version']}") if "registry" in source else None
