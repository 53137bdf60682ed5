"""Find what must be installed for some pins, changing as little as the requirements allow."""

import importlib.metadata
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from tunewatch.core.stack import TRACKED, canonical_name
from tunewatch.stacks.installer import uv_install
from tunewatch.stacks.pins import admits

_TOGETHER = {"torch", "triton"}
# The stack imports these if they are there, so they must suit whatever else moves.
_COMPANIONS = ("accelerate", "kernels")


class _Package(NamedTuple):
    version: str
    requires: list[str]


def resolve(
    pins: Sequence[Requirement], constraints: Sequence[Requirement], *options: str
) -> list[str]:
    """Return exact requirements for all that differs from the running environment.

    uv keeps an installed version wherever it can, and needs no source for one that it keeps.
    """
    installed = _installed()
    named = {canonical_name(pin.name): pin for pin in pins}
    fixed = set() if _TOGETHER & named.keys() else _TOGETHER
    staying = [
        f"{name}=={installed[name].version}" if name in fixed else name
        for name in (*TRACKED, *_COMPANIONS)
        if name in installed and name not in named
    ]
    with tempfile.TemporaryDirectory(prefix="tunewatch-") as scratch:
        stand_in, limits = Path(scratch, "installed"), Path(scratch, "constraints.txt")
        _describe(installed, stand_in)
        limits.write_text("".join(f"{each}\n" for each in constraints))
        # The constraints go in as a requirement line, so that they add to the user's own.
        lines = [*map(str, pins), *staying]
        if constraints:
            lines.append(f"-c {limits}")
        plan = uv_install(lines, stand_in, "--dry-run", *options)
    added = re.findall(r"^ [+~] ([\w.-]+)(==\S+)?", plan, re.MULTILINE)
    # uv prints an address without its credentials.
    return [
        str(named[name]) if name in named and named[name].url else name + version
        for name, version in added
    ]


def _installed() -> dict[str, _Package]:
    """Describe the installed packages. Of one that is on the path twice, the first counts."""
    found: dict[str, _Package] = {}
    for each in importlib.metadata.distributions():
        # Each of a distribution's attributes parses the whole file again.
        fields = each.metadata
        if name := fields["Name"]:
            requires = fields.get_all("Requires-Dist") or each.requires or []
            found.setdefault(canonical_name(name), _Package(fields["Version"], requires))
    return found


def _describe(installed: dict[str, _Package], folder: Path) -> None:
    """Fill a folder with metadata, so that to uv it looks like the running environment."""
    versions = {name: each.version for name, each in installed.items()}
    for name, package in installed.items():
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {versions[name]}"]
        lines += [f"Requires-Dist: {each}" for each in package.requires if _holds(each, versions)]
        info = folder / f"{name.replace('-', '_')}-{versions[name]}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("\n".join(lines) + "\n")


def _holds(line: str, versions: dict[str, str]) -> bool:
    """Say whether a requirement is met. One that the user lives without is not ours to mend."""
    # Most lines are for extras that nobody has, and parsing them all takes a while.
    version = versions.get(canonical_name(re.split(r"[^\w.-]", line, maxsplit=1)[0]))
    try:
        return (
            version is not None
            and not (wanted := Requirement(line)).url
            and admits(wanted, version)
        )
    except InvalidRequirement:
        return False
