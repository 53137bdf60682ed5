"""Time a step that keeps a GPU's host busy for long, in as few calls as a verdict allows."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.runners.job import LiveJob
from tunewatch.runners.turns import (
    Enough,
    Reading,
    Turns,
    ask_each,
    ask_together,
    by_metric,
)

Turn = Sequence[Reading]

# Only a slow step on a GPU is steady enough for so few.
_FEWEST_TURNS = 3
_LEAST_SECONDS = 1.0
# A pair that is not yet precise takes up to this many times its least number of turns.
_MOST_IN_LEAST = 2
_MOST_COST_OF_ONE_THREAD = 1.2
# Three turns with all threads give a ratio only to about this share.
_MOST_DISAGREEMENT = 0.1


def usual_seconds(turns: Sequence[Turn]) -> list[float]:
    """Return each side's usual call. A few slow calls may be the step's own."""
    return [statistics.median_low(each["time"] for each in own) for own in zip(*turns, strict=True)]


def slow_turn(jobs: Sequence[LiveJob], clock: str, one_thread: bool = False) -> Turn:
    """Take one turn. The sides reset at the same time, and also read their traces so."""
    ask_together(jobs, "prepare")
    if clock != "kernel_sum":
        return ask_each(jobs, clock, one_thread=one_thread)
    ask_each(jobs, "begin_trace")
    readings = ask_together(jobs, "end_trace")
    return readings if all(readings) else ask_each(jobs, clock)


@dataclass
class SlowCase:
    """What its pairs have shown of a case.

    seconds: each side's usual call, with the card to itself and all of torch's threads.
    one_thread: whether one thread is enough, or None until that has been tried. A call that wakes
        the others waits for the slowest, which makes its time far less steady.
    shares_well: calls among other pairs have not yet proved useless for a verdict.
    """

    seconds: Sequence[float] = ()
    one_thread: bool | None = None
    shares_well: bool = True

    @property
    def uses_one_thread(self) -> bool:
        return bool(self.seconds) and self.one_thread is not False

    def agrees_with(self, ratio: float) -> bool:
        """Say whether a ratio on one thread is about that with all. A side may use them worse."""
        old, new = self.seconds
        return abs(math.log(ratio * old / new)) <= math.log1p(_MOST_DISAGREEMENT)

    def note(self, turn: Turn) -> None:
        """Learn from the first turn on one thread whether that is enough."""
        if self.seconds and self.one_thread is None:
            old, new = usual_seconds([turn])
            cost = max(old / self.seconds[0], new / self.seconds[1])
            self.one_thread = cost <= _MOST_COST_OF_ONE_THREAD and self.agrees_with(new / old)


@dataclass
class SlowPair:
    """A pair's live `jobs`. Its `turns` had the card to themselves, and its `shared_turns` did not.

    It `is_warm` once it has made a second call. `is_even` says whether its calls among other pairs
    have ruled out a rare slow one, and is None if they have not looked for any.
    """

    jobs: Sequence[LiveJob]
    case: SlowCase
    enough: Enough
    turns: list[Turn] = field(default_factory=list)
    shared_turns: list[Turn] = field(default_factory=list)
    is_warm: bool = False
    is_even: bool | None = None

    @property
    def readings(self) -> list[list[Reading]]:
        return [[turn[side] for turn in self.turns + self.shared_turns] for side in (0, 1)]

    @property
    def by_metric(self) -> dict[str, Turns]:
        old, new = self.readings
        return by_metric(old, new, least=_FEWEST_TURNS)

    def begin(self) -> None:
        """Take the fewest turns. If they are the case's first, they have all of its threads."""
        self._take_until(_FEWEST_TURNS)
        self.case.seconds = self.case.seconds or usual_seconds(self.turns)

    def finish(self, long: bool) -> None:
        """Take the turns that are missing. A `long` pair must have shown any rare slow call."""
        if long and not self.is_even:
            # The calls must come in a row, and a search among other pairs has broken this one.
            self.shared_turns = []
            self._take_until(TURNS_FOR_MEAN + (0 if self.is_even is None else len(self.turns)))
        if self.shared_turns:
            return
        self.begin()
        least = math.ceil(_LEAST_SECONDS / sum(self.case.seconds))
        least = max(_FEWEST_TURNS, min(least, TURNS_FOR_MEAN))
        self._take_until(least)
        while len(self.turns) < _MOST_IN_LEAST * least and not self._is_precise():
            self._take_until(len(self.turns) + 1)

    def _is_precise(self) -> bool:
        return all(self.enough(*each) for each in self.by_metric.items())

    def _take_until(self, count: int) -> None:
        if not self.is_warm:
            ask_each(self.jobs, "time")
            self.is_warm = True
        while len(self.turns) < count:
            self.turns.append(slow_turn(self.jobs, "time", self.case.uses_one_thread))
            self.case.note(self.turns[-1])
