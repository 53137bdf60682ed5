"""Time a step that keeps a GPU's host busy for long, in as few calls as a verdict allows.

Processes that share a GPU hold each other up and tend to end together, so every timed call has
the card to itself. The sides work at the same time only on what is not timed.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.runners.job import LiveJob
from tunewatch.runners.turns import (
    FEWEST_TURNS,
    Enough,
    Reading,
    ask_each,
    ask_together,
    by_metric,
)

Turn = Sequence[Reading]

_LEAST_SECONDS = 1.0
# A pair that is not yet precise takes up to this many times its least number of turns.
_MOST_IN_LEAST = 2
_MOST_COST_OF_ONE_THREAD = 1.2


def usual_seconds(turns: Sequence[Turn]) -> list[float]:
    """Return each side's usual call. A few slow calls may be the step's own."""
    return [statistics.median_low(each["time"] for each in own) for own in zip(*turns, strict=True)]


def slow_turn(jobs: Sequence[LiveJob], clock: str, one_thread: bool = False) -> Turn:
    """Take one turn. Both sides reset at the same time, and so they read their traces."""
    ask_together(jobs, "prepare")
    if clock != "kernel_sum":
        return ask_each(jobs, clock, one_thread=one_thread)
    ask_each(jobs, "begin_trace")
    readings = ask_together(jobs, "end_trace")
    return readings if all(readings) else ask_each(jobs, clock)


@dataclass
class Threads:
    """What is known of one case's need for torch's helper threads.

    A call that wakes them waits for the slowest, which makes its time far less steady. `seconds`
    are each side's with them, and `one_is_enough` is None until it has been tried.
    """

    seconds: Sequence[float] = ()
    one_is_enough: bool | None = None

    @property
    def uses_one(self) -> bool:
        return bool(self.seconds) and self.one_is_enough is not False

    def accepts(self, turn: Turn) -> bool:
        """Say whether a turn counts. The first on one thread does not if it was much slower."""
        if not self.seconds or self.one_is_enough is not None:
            return True
        sides = zip(usual_seconds([turn]), self.seconds, strict=True)
        self.one_is_enough = all(own <= _MOST_COST_OF_ONE_THREAD * usual for own, usual in sides)
        return self.one_is_enough


@dataclass
class SlowPair:
    """A pair's live `jobs`, and its `turns` of the wall clock so far.

    It `is_warm` once it has made a second call. `is_even` says whether its calls among other pairs
    have ruled out a rare slow one, and is None if it has made none.
    """

    jobs: Sequence[LiveJob]
    threads: Threads
    enough: Enough
    turns: list[Turn] = field(default_factory=list)
    is_warm: bool = False
    is_even: bool | None = None

    @property
    def readings(self) -> list[list[Reading]]:
        return [[turn[side] for turn in self.turns] for side in (0, 1)]

    def begin(self) -> None:
        """Take the fewest turns. If they are the case's first, they have all of its threads."""
        if not self.is_warm:
            ask_each(self.jobs, "time")
            self.is_warm = True
        self._take_until(FEWEST_TURNS)
        self.threads.seconds = self.threads.seconds or usual_seconds(self.turns)

    def make_precise(self) -> None:
        least = math.ceil(_LEAST_SECONDS / sum(usual_seconds(self.turns)))
        least = max(FEWEST_TURNS, min(least, TURNS_FOR_MEAN))
        self._take_until(least)
        while len(self.turns) < _MOST_IN_LEAST * least and not self._is_precise():
            self._take_until(len(self.turns) + 1)

    def make_long(self) -> None:
        """Take enough turns in a row to show a rare slow call, unless one has been ruled out."""
        if not self.is_even:
            self._take_until(TURNS_FOR_MEAN + (0 if self.is_even is None else len(self.turns)))

    def _is_precise(self) -> bool:
        return all(self.enough(*each) for each in by_metric(*self.readings).items())

    def _take_until(self, count: int) -> None:
        while len(self.turns) < count:
            if self.threads.accepts(turn := slow_turn(self.jobs, "time", self.threads.uses_one)):
                self.turns.append(turn)
