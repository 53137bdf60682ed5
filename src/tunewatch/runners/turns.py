"""Have the live processes of one case take turns, until their times are precise enough."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.runners.job import LiveJob
from tunewatch.runners.order import either_order, toss

# The first call after a switch of process finds the caches cold, so short calls go in a row.
_SHORTEST_TURN = 0.001
_MOST_CALLS_A_TURN = 100
# A side that goes twice in a row finds the caches warm, so an order is kept for this long.
_SECONDS_AN_ORDER = 0.05
_WARMUP_TURNS = 8
_LEAST_TURNS, _MOST_TURNS = 5, 2000
# A slow turn on the device adds up thousands of kernels, and repeats to a part in a thousand.
_SLOW_DEVICE_TURN, _LEAST_SLOW_DEVICE_TURNS = 0.25, 2
_TURNS_BETWEEN_CHECKS = 10
_LONGEST_IN_BUDGETS = 4
_GLANCE_SECONDS, _SECONDS_FOR_SLOW_CALLS = 0.15, 1.0

T = TypeVar("T")
Reading = dict[str, float]
Turns = list[tuple[float, float]]
Enough = Callable[[str, Turns], bool]


class PairFailed(Exception):
    """A pair has ended early, because `job` did."""

    def __init__(self, job: LiveJob) -> None:
        self.job, self.outcome, self.is_new_side = job, job.ending().outcome(), False
        super().__init__(self.outcome.reason)


@dataclass
class Conversation:
    """The live `jobs` of one case. `enough` says whether a pair's turns are precise enough.

    A `long` one has enough turns to show one slow call in twenty, however slow the step is. With
    `take_turn`, that function takes each turn, of one call.
    """

    jobs: Sequence[LiveJob]
    budget: float
    enough: Enough
    long: bool
    take_turn: Callable[[Sequence[LiveJob], str], Sequence[Reading]] | None = None

    def readings(self, clocks: Sequence[str]) -> list[list[Reading]]:
        """Return the readings of each job's turns, taken with one clock after another."""
        every: list[list[Reading]] = [[] for _ in self.jobs]
        for clock in clocks:
            for readings, more in zip(every, self._with_clock(clock), strict=True):
                readings += more
        return every

    def _with_clock(self, clock: str) -> list[list[Reading]]:
        own: list[list[Reading]] = [[] for _ in self.jobs]
        calls = self._warm_up() if clock == "time" else 1
        orders = _orders(len(self.jobs), _SECONDS_AN_ORDER if clock == "time" else 0)
        began = time.monotonic()
        for count in range(1, _MOST_TURNS + 1):
            if self.take_turn:
                turn = self.take_turn(self.jobs, clock)
            else:
                turn = ask_each(self.jobs, clock, _varied(calls), order=next(orders))
            for readings, reading in zip(own, turn, strict=True):
                readings.append(reading)
            seconds = time.monotonic() - began
            if count >= self._least_turns(clock, seconds / count) and self._finished(own, seconds):
                break
        return own

    def _warm_up(self) -> int:
        """Warm the jobs up, and return how many calls a turn should have."""
        deadline, quickest = time.monotonic() + self.budget / 4, math.inf
        for _ in range(_WARMUP_TURNS):
            quickest = min(quickest, *(each["time"] for each in ask_each(self.jobs, "time")))
            if time.monotonic() > deadline:
                break
        return math.ceil(_SHORTEST_TURN / max(quickest, _SHORTEST_TURN / _MOST_CALLS_A_TURN))

    def _least_turns(self, clock: str, seconds_a_turn: float) -> int:
        if clock != "time":
            return _LEAST_SLOW_DEVICE_TURNS if seconds_a_turn > _SLOW_DEVICE_TURN else _LEAST_TURNS
        affordable = int(_SECONDS_FOR_SLOW_CALLS / max(seconds_a_turn, _SHORTEST_TURN))
        if self.long:
            return max(TURNS_FOR_MEAN, min(affordable, 3 * TURNS_FOR_MEAN))
        return max(_LEAST_TURNS, min(affordable, TURNS_FOR_MEAN))

    def _finished(self, readings: list[list[Reading]], seconds: float) -> bool:
        budgets, count = seconds / self.budget, len(readings[0])
        if len(readings) == 1 or budgets >= _LONGEST_IN_BUDGETS:
            return budgets >= 1
        if budgets < 0.5 or (count > _TURNS_BETWEEN_CHECKS and count % _TURNS_BETWEEN_CHECKS):
            return False
        return all(self.enough(*each) for each in by_metric(*readings).items())


class Waiting:
    """The time for which both sides' helper threads have waited for a core since now."""

    def __init__(self, jobs: Sequence[LiveJob]) -> None:
        self._ask = functools.partial(ask_each, jobs)
        self._before, self._began = self._ask("waiting"), time.monotonic()

    def share(self) -> float:
        seconds, after = time.monotonic() - self._began, self._ask("waiting")
        waits = [b["waiting"] - a["waiting"] for a, b in zip(self._before, after, strict=True)]
        return len(waits) * float(min(waits)) / seconds

    def after_glance(self) -> float:
        """Return the share after a few turns, so that a long pair is not taken in vain."""
        for _ in range(_WARMUP_TURNS):
            if time.monotonic() < self._began + _GLANCE_SECONDS:
                self._ask("time")
        return self.share()


def _orders(jobs: int, seconds: float) -> Iterator[list[int]]:
    """Yield random orders of some jobs, each until so many `seconds` have passed."""
    while True:
        order, until = either_order(jobs), time.monotonic() + seconds
        yield order
        while time.monotonic() < until:
            yield order


def _varied(calls: int) -> int:
    """Vary a row of calls. Its first is not timed, and a regular slow call could always be that."""
    return calls + toss() if calls > 1 else calls


def ask_each(
    jobs: Sequence[LiveJob],
    clock: str,
    calls: int = 1,
    one_thread: bool = False,
    order: Sequence[int] = (),
) -> list[Any]:
    """Ask one job after the other, in this `order` or else in a random one.

    Each goes on where the one before has ended, as the cores of a shared host differ in speed.
    """
    question, answers = {"clock": clock, "calls": calls, "one_thread": one_thread}, {}
    for n in order or either_order(len(jobs)):
        other = jobs[n - 1]
        answers[n] = frozen(jobs[n], jobs[n].ask(question | {"core": other.core}))
    return [answers[n] for n in range(len(jobs))]


def ask_together(jobs: Sequence[LiveJob], clock: str) -> list[Any]:
    send_to(jobs, clock)
    return answers_of(jobs)


def send_to(
    jobs: Sequence[LiveJob], clock: str, one_thread: bool = False, delay: float = 0
) -> None:
    for job in jobs:
        job.send({"clock": clock, "calls": 1, "one_thread": one_thread, "delay": delay})


def answers_of(jobs: Sequence[LiveJob]) -> list[Any]:
    """Wait for all of the jobs, even if one has ended, so that none works on unseen."""
    answers = [job.answer() for job in jobs]
    return [*map(frozen, jobs, answers)]


def frozen(job: LiveJob, answer: T | None) -> T:
    """Return a job's answer, and stop the job until its next question."""
    if answer is None:
        raise PairFailed(job)
    # After a call, torch's threads spin for some milliseconds, on the cores that the other needs.
    job.freeze()
    return answer


def by_metric(
    old: list[Reading], new: list[Reading], *, least: int = _LEAST_TURNS
) -> dict[str, Turns]:
    """Pair the readings up. A wall time with fewer than the `least` turns is left out."""
    sides: list[dict[str, list[float]]] = [defaultdict(list), defaultdict(list)]
    for values, readings in zip(sides, (old, new), strict=True):
        for metric, seconds in (item for reading in readings for item in reading.items()):
            values[metric].append(float(f"{seconds:.6g}"))
    turns = {
        metric: list(zip(each, sides[1][metric], strict=False)) for metric, each in sides[0].items()
    }
    return {
        metric: each
        for metric, each in turns.items()
        if len(each) >= (_LEAST_SLOW_DEVICE_TURNS if metric == "device_time" else least)
    }
