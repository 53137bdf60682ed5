"""Start fresh pairs of processes, one for each side of a case, and time them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tunewatch.core.status import Status
from tunewatch.runners.fork_server import close_together
from tunewatch.runners.job import LiveJob
from tunewatch.runners.lanes import Lane, cases_at_once, import_lanes
from tunewatch.runners.order import either_order
from tunewatch.runners.pair_timer import Order, PairTimer
from tunewatch.runners.turns import (
    Enough,
    PairFailed,
    Turns,
    Waiting,
    by_metric,
    frozen,
)
from tunewatch.suite.selection import Entry

_MOST_WAITING = 0.15
# Slow pairs that call at the same time keep this share of the cores busy.
_SHARE_OF_BUSY_CORES = 1 / 2


Revise = Callable[[Order], Order | None]
Note = Callable[[Order, dict[str, Turns] | None], None]


@dataclass
class Pairs:
    """The lanes to take pairs in. `enough` says whether a pair's turns are precise enough."""

    lanes: Sequence[Lane]
    enough: Enough
    # Threads that share their cores with other work wait for each other at every barrier, and the
    # time is then the scheduler's. These cases are timed on one thread from then on.
    crowded: set[Entry] = field(default_factory=set)
    timer: PairTimer = field(init=False)
    # Each lane's present import has a number of its own.
    imports: list[int] = field(init=False)
    _too_large: set[Entry] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.imports = [*range(len(self.lanes))]
        at_once = math.ceil(cases_at_once(self.lanes) * _SHARE_OF_BUSY_CORES)
        self.timer = PairTimer(self.lanes[0][0].run.effort, self.enough, at_once)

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

    def take_wave(self, orders: Sequence[Order], revise: Revise, note: Note) -> None:
        """Build the pairs at once on a GPU, and time one after the other.

        Before its turn, `revise` gives a pair's order as it now stands, or None if it is no longer
        needed. A pair that fails is noted with None, as the others may have been in its way.
        """
        import_lanes(self.lanes, [order.entry for order in orders])
        with contextlib.ExitStack() as live:
            pairs = [
                [live.enter_context(self._go_live(order, side, 2 * len(orders))) for side in (0, 1)]
                for order in orders
            ]
            ready = {
                place: jobs for place, jobs in enumerate(pairs) if all([*map(_is_ready, jobs)])
            }
            slow = self.timer.begin_slow_pairs(orders, ready)
            for place, order in enumerate(orders):
                if (revised := revise(order)) is None:
                    continue
                turns = None
                with contextlib.suppress(PairFailed):
                    if place in ready:
                        turns = self.timer.finish(revised, ready[place], slow.get(place))
                note(order, turns)
            for job in itertools.chain(*pairs):
                job.send(None)

    def renew(self) -> None:
        """Restart the last lane. Forks share a memory layout, which may favour one side."""
        close_together(target.server for target in self.lanes[-1])
        self.imports[-1] += 1

    def _in_turns(self, order: Order) -> dict[str, Turns] | None:
        """Return the turns, or None if the threads spent too much of them waiting for a core."""
        on_gpu, started = self.lanes[0][0].run.device.gpu, {}
        with contextlib.ExitStack() as live:
            for side in either_order():
                started[side] = job = live.enter_context(self._go_live(order, side, 2))
                # Autotuning needs the card to itself, and spinning threads need the cores.
                if on_gpu or order.entry not in self.crowded:
                    frozen(job, job.ready())
            jobs = [started[0], started[1]]
            for job in jobs:
                frozen(job, job.ready())
            if on_gpu or order.entry in self.crowded:
                slow = self.timer.begin_slow_pairs([order], {0: jobs})
                return self.timer.finish(order, jobs, slow.get(0))
            self.timer.time_alone(order, dict(enumerate(jobs)))
            waiting = Waiting(jobs)
            if (order.is_first or order.long) and waiting.after_glance() > 2 * _MOST_WAITING:
                return None
            turns = self.timer.finish(order, jobs)
            return None if waiting.share() > _MOST_WAITING else turns

    def _in_blocks(self, order: Order) -> dict[str, Turns]:
        """Time one side after the other, for a case whose sides do not fit in memory together."""
        readings = {}
        for side in either_order():
            with self._go_live(order, side, 1) as job:
                frozen(job, job.ready())
                (readings[side],) = self.timer.readings(order, {side: job}, order.clocks)
        return by_metric(readings[0], readings[1])

    @contextlib.contextmanager
    def _go_live(self, order: Order, side: int, sharing_time: int) -> Iterator[LiveJob]:
        target, entry = self.lanes[order.lane][side], order.entry
        timeout = sharing_time * target.run.timeout(entry)
        with target.go_live(entry, timeout, entry in self.crowded, order.one_queue) as job:
            try:
                yield job
            except PairFailed as failure:
                failure.is_new_side |= failure.job is job and side == 1
                raise


def _is_ready(job: LiveJob) -> bool:
    is_ready = job.ready() is not None
    job.freeze()
    return is_ready
