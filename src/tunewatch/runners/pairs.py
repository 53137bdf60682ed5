"""Time one case on two sides, in a fresh pair of processes that take turns."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tunewatch.core.case import Case
from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.core.status import Status
from tunewatch.runners.fork_server import import_together
from tunewatch.runners.job import LiveJob
from tunewatch.runners.order import either_order
from tunewatch.runners.target import Target

# The first call after a switch of process finds the caches cold, so short calls go in a row.
_SHORTEST_TURN = 0.001
_MOST_CALLS_A_TURN = 100
_WARMUP_TURNS = 8
_LEAST_TURNS, _MOST_TURNS = 5, 2000
_TURNS_BETWEEN_CHECKS = 10
_LONGEST_IN_BUDGETS = 4
_MOST_WAITING = 0.15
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
class Pairs:
    """Two targets to time in turns. `enough` says whether a pair's turns are precise enough."""

    old: Target
    new: Target
    enough: Enough
    _too_large: set[Case] = field(default_factory=set)
    # Threads that share their cores with other work wait for each other at every barrier, and the
    # time is then the scheduler's. These cases are timed on one thread from then on.
    crowded: set[Case] = field(default_factory=set)

    _looks_for_slow_calls: bool = False

    def time(
        self, case: Case, clocks: Sequence[str], timeout: float, long: bool
    ) -> dict[str, Turns]:
        """Return both sides' seconds in each turn, by metric. `TurnTimer` knows the `clocks`.

        A `long` pair has enough turns to show one slow call in twenty, however slow the step is.
        """
        self._looks_for_slow_calls = long
        if case in self._too_large:
            return self._in_blocks(case, clocks, timeout)
        try:
            if (turns := self._in_turns(case, clocks, 2 * timeout)) is not None:
                return turns
            self.crowded.add(case)
        except PairFailed as failure:
            if failure.outcome.status is not Status.OUT_OF_MEMORY:
                raise
            self._too_large.add(case)
        return self.time(case, clocks, timeout, long)

    def renew(self) -> None:
        """Restart both servers. Forks share a memory layout, which may favour one side."""
        servers = (self.old.server, self.new.server)
        for server in servers:
            server.close()
        import_together(servers)

    def _in_turns(
        self, case: Case, clocks: Sequence[str], timeout: float
    ) -> dict[str, Turns] | None:
        """Return the turns, or None if the threads spent too much of them waiting for a core."""
        started = {}
        with contextlib.ExitStack() as live:
            for side in either_order():
                started[side] = job = live.enter_context(self._go_live(side, case, timeout))
                # Autotuning needs the card to itself.
                if self.old.run.device.gpu:
                    _from(job, job.ready())
            jobs = [started[0], started[1]]
            for job in jobs:
                _from(job, job.ready())
            may_give_way = not (self.old.run.device.gpu or case in self.crowded)
            waiting = _Waiting(jobs)
            if (
                may_give_way
                and self._looks_for_slow_calls
                and waiting.after_glance() > 2 * _MOST_WAITING
            ):
                return None
            turns = _by_metric(*self._readings(jobs, clocks))
            return None if may_give_way and waiting.share() > _MOST_WAITING else turns

    @contextlib.contextmanager
    def _go_live(self, side: int, case: Case, timeout: float) -> Iterator[LiveJob]:
        target = (self.old, self.new)[side]
        with target.go_live(case, timeout, one_thread=case in self.crowded) as job:
            try:
                yield job
            except PairFailed as failure:
                failure.is_new_side |= failure.job is job and target is self.new
                raise

    def _in_blocks(self, case: Case, clocks: Sequence[str], timeout: float) -> dict[str, Turns]:
        """Time one side after the other, for a case whose sides do not fit in memory together."""
        readings = {}
        for side in either_order():
            with self._go_live(side, case, timeout) as job:
                _from(job, job.ready())
                (readings[side],) = self._readings([job], clocks)
        return _by_metric(readings[0], readings[1])

    def _readings(self, jobs: list[LiveJob], clocks: Sequence[str]) -> list[list[Reading]]:
        """Return the readings of each job's turns, taken with one clock after another."""
        budget = self.old.run.effort.budget
        every: list[list[Reading]] = [[] for _ in jobs]
        for clock in clocks:
            calls = _warm_up(jobs, clock, budget / 4)
            own: list[list[Reading]] = [[] for _ in jobs]
            began = time.monotonic()
            for count in range(1, _MOST_TURNS + 1):
                for readings, reading in zip(own, _turn(jobs, clock, calls), strict=True):
                    readings.append(reading)
                seconds = time.monotonic() - began
                has_turns = count >= self._least_turns(clock, seconds / count)
                if has_turns and self._finished(own, seconds / budget):
                    break
            for readings, more in zip(every, own, strict=True):
                readings += more
        return every

    def _least_turns(self, clock: str, seconds_a_turn: float) -> int:
        if clock != "time":
            return _LEAST_TURNS
        affordable = int(_SECONDS_FOR_SLOW_CALLS / max(seconds_a_turn, _SHORTEST_TURN))
        if self._looks_for_slow_calls:
            return max(TURNS_FOR_MEAN, min(affordable, 3 * TURNS_FOR_MEAN))
        return TURNS_FOR_MEAN if affordable >= TURNS_FOR_MEAN else _LEAST_TURNS

    def _finished(self, readings: list[list[Reading]], budgets: float) -> bool:
        if len(readings) == 1 or budgets >= _LONGEST_IN_BUDGETS:
            return budgets >= 1
        if budgets < 0.5 or len(readings[0]) % _TURNS_BETWEEN_CHECKS:
            return False
        return all(self.enough(*each) for each in _by_metric(*readings).items())


class _Waiting:
    """The time for which both sides' helper threads have waited for a core since now."""

    def __init__(self, jobs: list[LiveJob]) -> None:
        self._jobs, self._before, self._began = jobs, _turn(jobs, "waiting", 1), time.monotonic()

    def share(self) -> float:
        seconds, after = time.monotonic() - self._began, _turn(self._jobs, "waiting", 1)
        waits = (b["waiting"] - a["waiting"] for a, b in zip(self._before, after, strict=True))
        return len(self._jobs) * min(waits) / seconds

    def after_glance(self) -> float:
        """Return the share after a few turns, so that a long pair is not taken in vain."""
        for _ in range(_WARMUP_TURNS):
            if time.monotonic() < self._began + _GLANCE_SECONDS:
                _turn(self._jobs, "time", 1)
        return self.share()


def _from(job: LiveJob, answer: T | None) -> T:
    if answer is None:
        raise PairFailed(job)
    # After a call, torch's threads spin for some milliseconds, on the cores that the other needs.
    job.freeze()
    return answer


def _turn(jobs: list[LiveJob], clock: str, calls: int) -> list[Reading]:
    question = {"clock": clock, "calls": calls}
    readings = {n: _from(jobs[n], jobs[n].ask(question)) for n in either_order(len(jobs))}
    return [readings[n] for n in range(len(jobs))]


def _warm_up(jobs: list[LiveJob], clock: str, seconds: float) -> int:
    """Warm the jobs up, and return how many calls a turn should have."""
    deadline, quickest = time.monotonic() + seconds, math.inf
    for _ in range(_WARMUP_TURNS):
        quickest = min(quickest, *(each.get("time", math.inf) for each in _turn(jobs, clock, 1)))
        if time.monotonic() > deadline:
            break
    return max(1, math.ceil(_SHORTEST_TURN / max(quickest, _SHORTEST_TURN / _MOST_CALLS_A_TURN)))


def _by_metric(old: list[Reading], new: list[Reading]) -> dict[str, Turns]:
    sides: list[dict[str, list[float]]] = [defaultdict(list), defaultdict(list)]
    for values, readings in zip(sides, (old, new), strict=True):
        for metric, seconds in (item for reading in readings for item in reading.items()):
            values[metric].append(float(f"{seconds:.6g}"))
    turns = {
        metric: list(zip(each, sides[1][metric], strict=False)) for metric, each in sides[0].items()
    }
    return {metric: each for metric, each in turns.items() if len(each) >= _LEAST_TURNS}
