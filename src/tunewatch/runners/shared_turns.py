"""Have slow pairs on a GPU make their calls at the same time, if they hardly hinder each other.

A step that is bound by the host leaves the GPU idle for most of its time, and needs only one core.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.runners.job import LiveJob
from tunewatch.runners.order import either_order
from tunewatch.runners.turns import PairFailed, Reading, ask_each

_MOST_HINDRANCE, _TRIES_TO_SHARE, _TURNS_TO_TELL = 1.2, 3, 2
_USUAL_TURNS = 10


@dataclass
class Sharing:
    """Each side's seconds when it is `alone`, and how many pairs may call along with a case's.

    `most_pairs` counts its own pair too, and is 0 if even its two sides hinder each other. They
    then take turns. `one_thread` says whether one thread is enough, and is None until it is tried.
    """

    alone: Sequence[float]
    most_pairs: int
    one_thread: bool | None = None

    def allows(self, seconds: Sequence[float]) -> bool:
        sides = zip(seconds, self.alone, strict=True)
        return all(shared <= _MOST_HINDRANCE * alone for shared, alone in sides)


@dataclass
class SharingPair:
    """A pair's live `jobs`, with each side's `readings` so far, or the `failure` that ended it."""

    jobs: Sequence[LiveJob]
    sharing: Sharing
    long: bool = False
    readings: list[list[Reading]] = field(default_factory=lambda: [[], []])
    failure: PairFailed | None = None

    @property
    def is_done(self) -> bool:
        return len(self.readings[0]) >= (TURNS_FOR_MEAN if self.long else _USUAL_TURNS)

    @property
    def goes_on(self) -> bool:
        return bool(self.sharing.most_pairs) and not (self.is_done or self.failure)

    @property
    def usual_seconds(self) -> list[float]:
        """Each side's usual call. A few slow calls may be the step's own."""
        return [statistics.median_low(each["time"] for each in own) for own in self.readings]


def try_sharing(jobs: Sequence[LiveJob], alone: Sequence[float], most_pairs: int) -> Sharing:
    """Find out whether a case's two sides may call at once."""
    for _ in range(_TRIES_TO_SHARE):
        _take_turn([pair := SharingPair(jobs, Sharing(alone, most_pairs))])
        if pair.failure:
            raise pair.failure
        if pair.sharing.allows(pair.usual_seconds):
            return pair.sharing
    return Sharing(alone, most_pairs=0)


def may_use_one_thread(jobs: Sequence[LiveJob], sharing: Sharing) -> bool:
    """Find out once whether a case does without torch's helper threads.

    Each call that wakes them waits for the slowest, which makes its time far less steady.
    """
    if sharing.one_thread is None:
        readings = ask_each(jobs, "time", one_thread=True)
        sharing.one_thread = sharing.allows([each["time"] for each in readings])
    return sharing.one_thread


def take_shared_turns(pairs: Sequence[SharingPair]) -> None:
    """Take the pairs' turns, some at a time. A hindered pair starts again, among fewer."""
    # Each turn lasts as long as its slowest call, so pairs of like speed go together.
    by_speed = sorted(pairs, key=lambda pair: max(pair.sharing.alone), reverse=True)
    while waiting := [pair for pair in by_speed if pair.goes_on]:
        group = _largest_group(waiting)
        _take_turn(group)
        for pair in group:
            can_tell = not pair.failure and len(pair.readings[0]) >= _TURNS_TO_TELL
            if can_tell and not pair.sharing.allows(pair.usual_seconds):
                pair.readings, pair.sharing.most_pairs = [[], []], len(group) - 1


def _largest_group(waiting: Sequence[SharingPair]) -> list[SharingPair]:
    """Join each further pair to the first, unless that makes too many for one of them."""
    group: list[SharingPair] = []
    for pair in waiting:
        if all(each.sharing.most_pairs > len(group) for each in [*group, pair]):
            group.append(pair)
    return group


def _take_turn(group: Sequence[SharingPair]) -> None:
    # With more threads, one process's idle ones would spin in the others' way.
    question = {"clock": "time", "calls": 1, "one_thread": True}
    for pair in group:
        for side in either_order():
            pair.jobs[side].send(question)
    for pair in group:
        for job, readings in zip(pair.jobs, pair.readings, strict=True):
            if (answer := job.answer()) is None:
                pair.failure = pair.failure or PairFailed(job)
            else:
                readings.append(answer)
                job.freeze()
