"""Start fresh pairs of processes, one for each side of a case, and time them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.fork_server import close_together
from tunewatch.runners.job import LiveJob
from tunewatch.runners.lanes import Lane, import_lanes
from tunewatch.runners.order import either_order
from tunewatch.runners.turns import (
    Conversation,
    Enough,
    Pace,
    PairFailed,
    Reading,
    Turns,
    Waiting,
    by_metric,
    frozen,
)
from tunewatch.suite.selection import Entry

_MOST_WAITING = 0.15


class Order(NamedTuple):
    """One pair to take, in a lane. `TurnTimer` knows the `clocks`.

    A `long` pair looks for slow calls. One that `is_for_record` also times each side by itself.
    """

    entry: Entry
    lane: int
    clocks: Sequence[str]
    long: bool = False
    is_for_record: bool = False


@dataclass
class Pairs:
    """The lanes to take pairs in. `enough` says whether a pair's turns are precise enough."""

    lanes: Sequence[Lane]
    enough: Enough
    # Threads that share their cores with other work wait for each other at every barrier, and the
    # time is then the scheduler's. These cases are timed on one thread from then on.
    crowded: set[Entry] = field(default_factory=set)
    # These are each side's times as `run` measures them, for the cases that are to be recorded.
    clocked: dict[Entry, dict[int, Outcome]] = field(default_factory=dict)
    _paces: dict[Entry, Pace] = field(default_factory=dict)
    _too_large: set[Entry] = field(default_factory=set)

    def take(self, order: Order) -> dict[str, Turns]:
        """Return both sides' seconds in each turn, by metric."""
        import_lanes(self.lanes, [order.entry])
        if order.entry in self._too_large:
            return self._in_blocks(order)
        try:
            if (turns := self._in_turns(order)) is not None:
                return turns
            self.crowded.add(order.entry)
        except PairFailed as failure:
            if failure.outcome.status is not Status.OUT_OF_MEMORY:
                raise
            self._too_large.add(order.entry)
        return self.take(order)

    def take_wave(self, orders: Sequence[Order]) -> list[dict[str, Turns] | None]:
        """Build the pairs at once on a GPU, and time one after the other.

        A pair that fails gives None, as the others may have been in its way.
        """
        import_lanes(self.lanes, [order.entry for order in orders])
        found: list[dict[str, Turns] | None] = [None for _ in orders]
        with contextlib.ExitStack() as live:
            pairs = [
                [live.enter_context(self._go_live(order, side, 2 * len(orders))) for side in (0, 1)]
                for order in orders
            ]
            are_ready = [[*map(_is_ready, jobs)] for jobs in pairs]
            for place, (order, jobs) in enumerate(zip(orders, pairs, strict=True)):
                with contextlib.suppress(PairFailed):
                    if all(are_ready[place]):
                        found[place] = by_metric(*self._readings(order, dict(enumerate(jobs))))
            for job in (job for jobs in pairs for job in jobs):
                job.send(None)
        return found

    def renew(self) -> None:
        """Restart the servers. Forks share a memory layout, which may favour one side."""
        close_together(target.server for lane in self.lanes for target in lane)

    def _in_turns(self, order: Order) -> dict[str, Turns] | None:
        """Return the turns, or None if the threads spent too much of them waiting for a core."""
        on_gpu, started = self.lanes[0][0].run.device.gpu, {}
        with contextlib.ExitStack() as live:
            for side in either_order():
                started[side] = job = live.enter_context(self._go_live(order, side, 2))
                # Autotuning needs the card to itself.
                if on_gpu:
                    frozen(job, job.ready())
            jobs = {side: started[side] for side in (0, 1)}
            for job in jobs.values():
                frozen(job, job.ready())
            if on_gpu or order.entry in self.crowded:
                return by_metric(*self._readings(order, jobs))
            self._time_alone(order, jobs)
            waiting = Waiting(self._conversation(order, jobs))
            if order.long and waiting.after_glance() > 2 * _MOST_WAITING:
                return None
            turns = by_metric(*self._readings(order, jobs))
            return None if waiting.share() > _MOST_WAITING else turns

    def _in_blocks(self, order: Order) -> dict[str, Turns]:
        """Time one side after the other, for a case whose sides do not fit in memory together."""
        readings = {}
        for side in either_order():
            with self._go_live(order, side, 1) as job:
                frozen(job, job.ready())
                self._paces.pop(order.entry, None)
                (readings[side],) = self._readings(order, {side: job})
        return by_metric(readings[0], readings[1])

    @contextlib.contextmanager
    def _go_live(self, order: Order, side: int, sharing_time: int) -> Iterator[LiveJob]:
        target, entry = self.lanes[order.lane][side], order.entry
        timeout = sharing_time * target.run.timeout(entry)
        with target.go_live(entry, timeout, one_thread=entry in self.crowded) as job:
            try:
                yield job
            except PairFailed as failure:
                failure.is_new_side |= failure.job is job and side == 1
                raise

    def _readings(self, order: Order, jobs: dict[int, LiveJob]) -> list[list[Reading]]:
        self._time_alone(order, jobs)
        conversation = self._conversation(order, jobs)
        readings = conversation.readings(order.clocks, self._paces.get(order.entry, Pace.USUAL))
        if order.is_for_record and set(order.clocks) != {"time"}:
            self._note(order, jobs, conversation.ask_each("device_so_far"))
        return readings

    def _time_alone(self, order: Order, jobs: dict[int, LiveJob]) -> None:
        is_new = jobs.keys() - self.clocked.get(order.entry, {}).keys()
        if order.is_for_record and "time" in order.clocks and is_new:
            conversation = self._conversation(order, jobs)
            self._note(order, jobs, conversation.ask_each("alone"))
            if self.lanes[0][0].run.device.gpu and len(jobs) == 2:
                alone = [self.clocked[order.entry][side].metrics["time"].value for side in jobs]
                self._paces[order.entry] = conversation.pace_on_gpu(alone)

    def _note(
        self, order: Order, jobs: dict[int, LiveJob], answers: list[dict[str, object]]
    ) -> None:
        outcomes = zip(jobs, map(Outcome.from_json, answers), strict=True)
        own = self.clocked.setdefault(order.entry, {})
        own |= {side: own.get(side, outcome).with_metrics_of(outcome) for side, outcome in outcomes}

    def _conversation(self, order: Order, jobs: dict[int, LiveJob]) -> Conversation:
        budget = self.lanes[0][0].run.effort.budget
        return Conversation(list(jobs.values()), budget, self.enough, order.long)


def _is_ready(job: LiveJob) -> bool:
    is_ready = job.ready() is not None
    job.freeze()
    return is_ready
