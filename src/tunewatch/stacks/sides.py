"""A side: a stack and a commit, as in `peft==0.19.1,commit=HEAD~1`."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from tunewatch.core.errors import UsageError, suggest
from tunewatch.core.secrets import without_credentials
from tunewatch.core.stack import canonical_name
from tunewatch.stacks.repository import reach_with_git
from tunewatch.stacks.sources import Sources

_FORMS = "write installed, peft==0.19.1, peft==latest, peft@git+URL@REF or commit=REV"
_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_SCHEMES = ("git+https", "git+http", "git+ssh", "git+file")
_GIT_TIMEOUT = 120


@dataclass(frozen=True)
class Side:
    """A set of pins over what is installed, and a commit. No commit means the working tree."""

    pins: dict[str, Requirement] = field(default_factory=dict)
    commit: str | None = None

    def over(self, other: "Side") -> "Side":
        """Return this side, with whatever it leaves open taken from `other`."""
        return Side(other.pins | self.pins, self.commit or other.commit)

    def __str__(self) -> str:
        """Write the side as `parse_side` reads it, with any credentials masked."""
        parts = [f"{name}@{pin.url}" if pin.url else str(pin) for name, pin in self.pins.items()]
        if self.commit:
            parts.append(f"commit={self.commit}")
        return without_credentials(",".join(parts)) or "installed"


def pinning(package: str, version: object) -> Side:
    return Side({package: Requirement(f"{package}=={version}")})


def package_name(text: str) -> str:
    if not re.fullmatch(_NAME, text.strip(), re.ASCII):
        raise UsageError(f"{text!r} is not the name of a package: write one such as liger-kernel")
    return canonical_name(text.strip())


def parse_side(text: str, sources: Sources | None = None) -> Side:
    """Parse a side. `latest` and git references are looked up now, so it cannot move later."""
    side = Side()
    for part in filter(lambda each: each != "installed", map(str.strip, text.split(","))):
        one = _parse_part(part, sources or Sources())
        if repeated := one.pins.keys() & side.pins.keys() or (
            one.commit and side.commit and {"commit"}
        ):
            raise UsageError(f"the side names {min(repeated)} twice: keep one")
        side = one.over(side)
    return side


def frozen(pin: Requirement) -> Requirement:
    """Replace a git pin's reference with the commit that it names today. Other pins stay."""
    if not (pin.url and pin.url.startswith("git+")):
        return pin
    return Requirement(f"{pin.name} @ {frozen_address(pin.url)}")


def frozen_address(url: str) -> str:
    address = urlsplit(url)
    path, at, reference = address.path.partition("@")
    if address.scheme not in _SCHEMES or (address.hostname or "").startswith("-"):
        shown = without_credentials(url)
        raise UsageError(f"{shown} is not a git address: begin it with {', '.join(_SCHEMES)}")
    repository = f"{address.scheme.removeprefix('git+')}://{address.netloc}{path}"
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", reference):
        reference = _commit_of(repository, reference if at else "HEAD")
    fragment = f"#{address.fragment}" if address.fragment else ""
    return f"git+{repository}@{reference}{fragment}"


def pinned_commit(pin: Requirement) -> str:
    """Return the commit of a git pin that has been frozen."""
    return str(pin.url).partition("#")[0].rpartition("@")[2]


def pinned_version(pin: Requirement) -> str:
    """Return the release or the commit that a side's pin names."""
    return pinned_commit(pin) if pin.url else str(pin.specifier).removeprefix("==")


def _parse_part(part: str, sources: Sources) -> Side:
    if commit := re.fullmatch(r"commit *= *([^\s=-].*)", part):
        return Side(commit=commit[1])
    if exact := re.fullmatch(rf"({_NAME}) *== *([\w.!+-]+)", part, re.ASCII):
        name, version = canonical_name(exact[1]), exact[2]
        try:
            return pinning(name, version)
        except InvalidRequirement:
            from tunewatch.stacks.releases import find_release

            return pinning(name, find_release(name, version, sources).version)
    if git := re.fullmatch(rf"({_NAME}) *@ *(git\+[^\s;]+)", part, re.ASCII):
        name = canonical_name(git[1])
        return Side({name: frozen(Requirement(f"{name} @ {git[2]}"))})
    raise UsageError(f"{without_credentials(part)!r} is not a side: {_FORMS}")


def _commit_of(repository: str, reference: str) -> str:
    shown = without_credentials(repository)
    listed = reach_with_git(repository, _GIT_TIMEOUT, "ls-remote", "--", repository)
    # An annotated tag is listed twice, the second time with its commit.
    commits = {
        name.removesuffix("^{}"): commit for commit, name in map(str.split, listed.splitlines())
    }
    for prefix in ("", "refs/tags/", "refs/heads/"):
        if commit := commits.get(prefix + reference):
            return commit
    if re.fullmatch(r"[0-9a-f]{7,63}", reference):
        return reference
    names = [
        name.split("/", 2)[-1] for name in commits if name.startswith(("refs/heads", "refs/tags"))
    ]
    raise UsageError(
        f"{shown} has no branch or tag {reference!r}: {suggest(reference, names[-200:])}"
    )
