"""Spread a case's pairs over separate imports, as forks share the layout of their memory."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

from tunewatch.analysis.timings import PAIRS_FOR_SAME

# A case gets this many pairs from its second import, and as many as it has from each later one.
# So the five that a change needs span two imports.
_PAIRS_AN_IMPORT = 4
_PAIRS_IF_AWAITING, _PAIRS_IF_DISAGREEING = 2, 3


@dataclass(frozen=True)
class ImportUse:
    """How many `pairs` a case has, of which `present` counts those from each lane's import.

    A case that `awaits_imports` has a verdict that only further imports can confirm. If its
    `imports_disagree`, one of them has an odd layout, and must not outweigh the others.
    """

    pairs: int = 0
    present: Counter[int] = field(default_factory=Counter)
    awaits_imports: bool = False
    imports_disagree: bool = False

    def open_lanes(self, lanes: int) -> list[int]:
        """List the lanes whose imports may give another pair, the least used first."""
        least_used = sorted(range(lanes), key=self.present.__getitem__)
        return [lane for lane in least_used if self.present[lane] < self._most_in(lane)]

    def with_more(self, planned: Counter[int]) -> Self:
        return replace(self, pairs=self.pairs + planned.total(), present=self.present + planned)

    def _most_in(self, lane: int) -> int:
        if self.awaits_imports:
            return _PAIRS_IF_AWAITING
        if self.imports_disagree:
            return _PAIRS_IF_DISAGREEING
        if from_others := self.pairs - self.present[lane]:
            return max(from_others, _PAIRS_AN_IMPORT)
        return PAIRS_FOR_SAME
