"""Have several slow pairs call at the same time, to warm them up or to look for rare slow calls.

No verdict rests on these calls, as they hold each other up.
"""

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.runners.slow_pairs import SlowPair, Turn, usual_seconds
from tunewatch.runners.turns import PairFailed, answers_of, send_to

# A pair whose turns for a mean take no longer than this simply takes them.
_SECONDS_WORTH_SHARING = 4.0
# A slow call could hide in a wait for the GPU, so no usual call may take longer than this factor.
_MOST_HINDRANCE, _CALLS_TO_TELL = 2.0, 3
# A call stands out if it moves the gap between the sides by this share of a usual one.
_NOTABLE_GAP = 0.2


@dataclass
class _Search:
    """The `calls` that a pair has made among others since its turns."""

    pair: SlowPair
    calls: list[Turn] = field(default_factory=list)

    def conclude(self) -> None:
        """Tell the pair whether it is even, as soon as that is known."""
        is_complete = len(self.pair.turns) + len(self.calls) >= TURNS_FOR_MEAN
        if len(self.calls) < _CALLS_TO_TELL and not is_complete:
            return
        alone = usual_seconds(self.pair.turns)
        sides = zip(usual_seconds(self.calls), alone, strict=True)
        is_held_up = any(shared > _MOST_HINDRANCE * own for shared, own in sides)
        if is_held_up or _has_uneven_call(self.calls, min(alone)):
            self.pair.is_even = False
        elif is_complete:
            self.pair.is_even = True


def warm_up(pairs: Sequence[SlowPair]) -> None:
    for pair, turn in zip(pairs, _call_together(pairs), strict=True):
        pair.is_warm = turn is not None


def look_for_slow_calls(pairs: Sequence[SlowPair], at_once: int) -> None:
    """Find out whether each pair `is_even`, if its turns leave that open and more are costly."""
    # Each round lasts as long as its slowest call, so pairs of like speed go together.
    by_speed = sorted(pairs, key=lambda pair: max(usual_seconds(pair.turns)), reverse=True)
    searches = [_Search(pair) for pair in by_speed if _is_worth_sharing(pair)]
    while group := [each for each in searches if each.pair.is_even is None][:at_once]:
        for search, turn in zip(group, _call_together([each.pair for each in group]), strict=True):
            if turn is None:
                search.pair.is_even = False
            else:
                search.calls.append(turn)
                search.conclude()


def _is_worth_sharing(pair: SlowPair) -> bool:
    alone = usual_seconds(pair.turns)
    is_costly = TURNS_FOR_MEAN * sum(alone) > _SECONDS_WORTH_SHARING
    return is_costly and not _has_uneven_call(pair.turns, min(alone))


def _has_uneven_call(turns: Sequence[Turn], seconds: float) -> bool:
    gaps = [new["time"] - old["time"] for old, new in turns]
    usual = statistics.median(gaps)
    return any(abs(gap - usual) > _NOTABLE_GAP * seconds for gap in gaps)


def _call_together(pairs: Sequence[SlowPair]) -> list[Turn | None]:
    """Return each pair's readings, or None if it has ended. Its next turn then says why."""
    # With more threads, one process's idle ones would spin in the others' way.
    send_to([job for pair in pairs for job in pair.jobs], "time", one_thread=True)
    turns: list[Turn | None] = [None] * len(pairs)
    for place, pair in enumerate(pairs):
        with contextlib.suppress(PairFailed):
            turns[place] = answers_of(pair.jobs)
    return turns
