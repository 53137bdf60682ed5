"""Have several slow pairs call at the same time, which is quicker and cancels the host's drift.

Processes that share a GPU hold each other up, and a loss could hide in that wait. So in each
round one side of a pair starts late, and the calls count only if the gap between the sides shows
that delay.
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
_USUAL_ROUNDS, _ROUNDS_TO_TELL = 6, 3
# The delay is this share of a call. A wait that hides one side's delay altogether shows half.
_DELAY, _LEAST_RESPONSE = 0.08, 0.65
# A usual call may take so many times longer than alone: for a verdict, and to show a slow call.
_MOST_HINDRANCE, _MOST_HINDRANCE_OF_SEARCH = 1.5, 2.0
# A call stands out if it moves the gap between the sides by this share of a usual one.
_NOTABLE_GAP = 0.15
# Twenty calls are 5% slower if they take one call longer. Half of that is worth a closer look.
_MOST_EXCESS = 0.5


@dataclass
class SharingPair:
    """A pair among others, with its `rounds` so far. A `long` one also looks for rare slow calls.

    The new side is late in the first round, and then the sides alternate. A reading includes its
    delay.
    """

    pair: SlowPair
    long: bool
    rounds: list[Turn] = field(default_factory=list)
    is_over: bool = False

    @property
    def is_worthwhile(self) -> bool:
        case = self.pair.case
        if TURNS_FOR_MEAN * sum(case.seconds) <= _SECONDS_WORTH_SHARING:
            return False
        if self.long:
            return not self._has_slow_calls(_gaps(self.pair.turns), hindrance=1)
        return case.shares_well

    @property
    def next_delays(self) -> list[float]:
        return [0, self._delay] if _sign(len(self.rounds)) > 0 else [self._delay, 0]

    def add(self, turn: Turn | None) -> None:
        """Take a round's readings, or None if the pair has ended. Stop once more are of no use."""
        if turn is None:
            self.is_over, self.pair.is_even = True, False
            return
        sides = zip(turn, self.next_delays, strict=True)
        self.rounds.append([each | {"time": each["time"] + delay} for each, delay in sides])
        if len(self.rounds) < _ROUNDS_TO_TELL:
            return
        most = _MOST_HINDRANCE_OF_SEARCH if self.long else _MOST_HINDRANCE
        hindrance, gaps = self._hindrance(), self._gaps_less(response=0.5)
        is_clear = hindrance <= most and not self._has_slow_calls(gaps, hindrance)
        needed = max(_USUAL_ROUNDS, TURNS_FOR_MEAN - len(self.pair.turns) if self.long else 0)
        if not is_clear or len(self.rounds) >= needed:
            self.is_over, self.pair.is_even = True, is_clear if self.long else None
            self.pair.shared_turns = self._as_turns() if is_clear else []
            self.pair.case.shares_well &= bool(self.pair.shared_turns)

    @property
    def _delay(self) -> float:
        return _DELAY * min(self.pair.case.seconds)

    def _hindrance(self) -> float:
        sides = zip(self._usual_seconds(), self.pair.case.seconds, strict=True)
        return max(shared / alone for shared, alone in sides)

    def _usual_seconds(self) -> list[float]:
        """Return each side's usual call in the rounds in which it was not late."""
        return [usual_seconds(self.rounds[0::2])[0], usual_seconds(self.rounds[1::2])[1]]

    def _has_slow_calls(self, gaps: Sequence[float], hindrance: float) -> bool:
        """Say whether one side's calls stand out by enough. A hindrance may hide some of that."""
        usual, seconds = statistics.median(gaps), min(self.pair.case.seconds)
        shares = [(gap - usual) / seconds for gap in gaps]
        of_new = sum(share for share in shares if share > _NOTABLE_GAP)
        of_old = sum(-share for share in shares if share < -_NOTABLE_GAP)
        return max(of_old, of_new) > _MOST_EXCESS * min(1, _MOST_HINDRANCE_OF_SEARCH - hindrance)

    def _gaps_less(self, response: float) -> list[float]:
        """Return the gaps without the delays, of which they show this share."""
        shown = response * self._delay
        return [gap - _sign(place) * shown for place, gap in enumerate(_gaps(self.rounds))]

    def _as_turns(self) -> list[Turn]:
        """Return the rounds as turns of a pair that is alone, or none if they may hide a loss."""
        gaps = _gaps(self.rounds)
        swing = statistics.median(gaps[0::2]) - statistics.median(gaps[1::2])
        response = swing / (2 * self._delay)
        # The delay says nothing of a step's own timings.
        has_parts = len(self.rounds[0][0]) > 1
        if has_parts or response < _LEAST_RESPONSE or self._hindrance() > _MOST_HINDRANCE:
            return []
        alone, shared = self.pair.case.seconds[0], self._usual_seconds()[0]
        ratios = [1 + gap / min(response, 1) / shared for gap in self._gaps_less(response)]
        if min(ratios) <= 0 or not self.pair.case.agrees_with(statistics.median(ratios)):
            return []
        return [[{"time": alone}, {"time": alone * ratio}] for ratio in ratios]


def warm_up(pairs: Sequence[SlowPair]) -> None:
    for pair in pairs:
        send_to(pair.jobs, "time", one_thread=True)
    for pair, turn in zip(pairs, _answers(pairs), strict=True):
        pair.is_warm = turn is not None


def take_shared_calls(pairs: Sequence[SharingPair], at_once: int) -> None:
    # Each round lasts as long as its slowest call, so pairs of like speed go together.
    worthwhile = (each for each in pairs if each.is_worthwhile)
    by_speed = sorted(worthwhile, key=lambda each: max(each.pair.case.seconds), reverse=True)
    while group := [each for each in by_speed if not each.is_over][:at_once]:
        _take_round(group)


def _take_round(group: Sequence[SharingPair]) -> None:
    pairs = [each.pair for each in group]
    for pair in pairs:
        send_to(pair.jobs, "prepare")
    _answers(pairs)
    for each in group:
        for job, delay in zip(each.pair.jobs, each.next_delays, strict=True):
            # With more threads, one process's idle ones would spin in the others' way.
            send_to([job], "time", one_thread=True, delay=delay)
    for each, turn in zip(group, _answers(pairs), strict=True):
        each.add(turn)


def _answers(pairs: Sequence[SlowPair]) -> list[Turn | None]:
    """Return each pair's answers, or None if it has ended. Its next turn then says why."""
    turns: list[Turn | None] = [None] * len(pairs)
    for place, pair in enumerate(pairs):
        with contextlib.suppress(PairFailed):
            turns[place] = answers_of(pair.jobs)
    return turns


def _gaps(turns: Sequence[Turn]) -> list[float]:
    return [new["time"] - old["time"] for old, new in turns]


def _sign(place: int) -> int:
    """Return 1 for a round in which the new side is late, and -1 for the others."""
    return -1 if place % 2 else 1
