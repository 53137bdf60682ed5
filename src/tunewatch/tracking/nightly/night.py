"""The findings of a night, and the state that the next night starts from."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import msgspec

from tunewatch.core.case import Case
from tunewatch.core.change import Basis, Change

PROJECT = "the project"
_MOST_SPANS = 500


def fault_key(case: Case, metric: str) -> str:
    return f"{case}: {metric}"


class Decision(StrEnum):
    UPGRADE = "upgrade"
    HOLD = "hold"
    CURRENT = "current"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class CandidateResult:
    """The result of one candidate against the accepted stack.

    faults: a key for each case and metric that holds it.
    depends_on: the stack, if the candidate was broken or unused on it, but need not be on another.
    to_run: what would give more evidence, if there are no faults and too little of it.
    """

    faults: list[str]
    summary: str
    depends_on: str | None = None
    to_run: str | None = None

    @property
    def passed(self) -> bool:
        return not (self.faults or self.to_run)


@dataclass(frozen=True)
class Advice:
    """The advice on a package, a branch or the project. A fault is `announced` only once."""

    target: str
    decision: Decision
    version: str | None = None
    candidate: str | None = None
    reason: str | None = None
    announced: bool = False
    installed: str | None = None
    newest: str | None = None
    # If there is not enough evidence, this says how to get more.
    to_run: str | None = None


@dataclass(frozen=True)
class Span:
    """The old and new versions of all that moved, and the `faults` examined between them."""

    faults: list[str]
    old: dict[str, str]
    new: dict[str, str]

    @classmethod
    def between(cls, old: dict[str, str], new: dict[str, str], faults: list[str]) -> Self:
        moved = [name for name in old if new.get(name, old[name]) != old[name]]
        return cls(faults, *({name: end[name] for name in moved} for end in (old, new)))


@dataclass(frozen=True)
class Check:
    """A step in the history, and whether a comparison of its two sides confirmed it."""

    old: str
    new: str
    confirmed: bool
    summary: str


@dataclass
class Night:
    """One night's state. A stack maps each package to a version, and the project to a commit.

    pinned: the `baseline` setting that the baseline began from.
    settled: what needs no more checks.
    grounds: for each target, the version that last passed, and what that rests on.
    releases: for each package, those that are newer than the installed or the accepted one.
    compared: the dates of the comparisons in which tonight's candidates were tried.
    breaches: the cases that are known to be wrong with or without an upgrade.
    new_breaches: those that tonight is the first to see, each with what is wrong.
    """

    accepted: dict[str, str] = field(default_factory=dict)
    trials: dict[str, dict[str, CandidateResult]] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)
    baseline: dict[str, str] = field(default_factory=dict)
    pinned: str | None = None
    settled: list[Span] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    grounds: dict[str, list[str]] = field(default_factory=dict)
    releases: dict[str, list[str]] = field(default_factory=dict)
    compared: list[str] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)
    new_breaches: dict[str, str] = field(default_factory=dict)

    def note_breaches(self, rows: Iterable[Change]) -> None:
        """Note the cases that are wrong on both sides. They hold nothing, and are told once."""
        for row in rows:
            if row.basis is Basis.WRONG_ON_BOTH and str(row.case) not in self.breaches:
                self.breaches.append(str(row.case))
                self.new_breaches[str(row.case)] = str(row.reason).partition(": ")[2]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def after(cls, data: dict[str, Any]) -> Self:
        """Start the night that follows a stored one."""
        tonight: dict[str, Any] = {"advice": [], "checks": [], "compared": [], "new_breaches": {}}
        night = msgspec.convert(data | tonight, cls)
        return replace(night, settled=night.settled[-_MOST_SPANS:])
