"""What a night found, and what the next one needs to know of it."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

PROJECT = "the project"


class Decision(StrEnum):
    UPGRADE = "upgrade"
    HOLD = "hold"
    CURRENT = "current"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Trial:
    """One candidate against the accepted stack. It passed if it has no `faults`.

    faults: a key for each case and metric that raised an alarm.
    depends_on: the stack, if the candidate was broken on it and may yet work on another.
    """

    faults: list[str]
    summary: str
    depends_on: str | None = None


@dataclass(frozen=True)
class Advice:
    """For one package, branch or the project. `announced` is true on a fault's first night."""

    target: str
    decision: Decision
    version: str | None = None
    candidate: str | None = None
    reason: str | None = None
    announced: bool = False


@dataclass
class Night:
    """`accepted` has a version for each package, and a commit for the project."""

    accepted: dict[str, str] = field(default_factory=dict)
    trials: dict[str, dict[str, Trial]] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def after(cls, data: dict[str, Any]) -> Self:
        """The night that follows a stored one."""
        trials = {
            target: {
                name: Trial(each["faults"], each["summary"], each["depends_on"])
                for name, each in tried.items()
            }
            for target, tried in data["trials"].items()
        }
        return cls(dict(data["accepted"]), trials)
