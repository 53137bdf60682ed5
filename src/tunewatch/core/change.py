"""A change: what a comparison found for one metric of one case."""

from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, Self

from tunewatch.core.case import Case

BOTH_SIDES = "both sides"
NOT_REPEATED = "it did not repeat"
UNCONFIRMED = "it has not been measured again"
NO_GAIN = "its numerics changed, so a lower cost is no gain"


class Verdict(StrEnum):
    REGRESSED = "regressed"
    IMPROVED = "improved"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    BROKEN = "broken"
    CHANGED = "changed"

    @property
    def opposite(self) -> "Verdict":
        """The verdict on the same move, for a metric where higher is better."""
        swapped = {Verdict.REGRESSED: Verdict.IMPROVED, Verdict.IMPROVED: Verdict.REGRESSED}
        return swapped.get(self, self)

    @property
    def alarming(self) -> bool:
        return self in (Verdict.REGRESSED, Verdict.BROKEN, Verdict.CHANGED)

    @property
    def is_change(self) -> bool:
        return self not in (Verdict.SAME, Verdict.INCONCLUSIVE)


@dataclass(frozen=True)
class Numerics:
    """How two sides' results agree. If they changed, `what` differed first, at `step`.

    `evidence` has both sides' losses, and each step's distances beside those that were allowed.
    """

    level: Literal["identical", "rounding", "changed"] | None = None
    step: int | None = None
    what: str | None = None
    parameters: list[str] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """A verdict on one metric. `ratio` is new over old, and `pairs` counts pairs of processes.

    `one_thread` says that it was timed on one thread, because other work was using the cores.
    If it is `hand_written`, its metric is the name of an asv method.
    """

    case: Case
    metric: str
    verdict: Verdict
    unit: str = ""
    old: float | None = None
    new: float | None = None
    ratio: float | None = None
    interval: list[float] | None = None
    pairs: int = 0
    reason: str | None = None
    one_thread: bool = False
    hand_written: bool = False
    numerics: Numerics | None = None

    @property
    def is_evidence(self) -> bool:
        """Whether both sides were really compared in this row."""
        return bool(self.interval) or self.verdict is not Verdict.INCONCLUSIVE

    def left_open(self, reason: str) -> Self:
        return replace(self, verdict=Verdict.INCONCLUSIVE, interval=None, reason=reason)

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        if numerics := data.pop("numerics"):
            data |= dict.fromkeys(["unit", "pairs", "one_thread"]) | numerics
        return {**data.pop("case"), **data}
