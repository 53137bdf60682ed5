"""Start fresh pairs of processes, one for each side of a case, and time them."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tunewatch.core.metric import SLOW_STEP
from tunewatch.core.status import Status
from tunewatch.runners.fork_server import close_together
from tunewatch.runners.job import LiveJob
from tunewatch.runners.lanes import Lane, cases_at_once, import_lanes
from tunewatch.runners.order import either_order
from tunewatch.runners.own_times import BySide, OwnTimes
from tunewatch.runners.shared_calls import look_for_slow_calls, warm_up
from tunewatch.runners.slow_pairs import SlowPair, Threads, slow_turn, usual_seconds
from tunewatch.runners.turns import (
    Conversation,
    Enough,
    PairFailed,
    Reading,
    Turns,
    Waiting,
    by_metric,
    frozen,
)
from tunewatch.suite.selection import Entry

_MOST_WAITING = 0.15
# The card reaches its clocks within such a call, so a turn of it is as good as a sample.
_SECONDS_AS_SAMPLE = 0.1
# The pairs that look for slow calls keep this share of the cores busy.
_SHARE_OF_BUSY_CORES = 1 / 2


class Order(NamedTuple):
    """One pair to take, in a lane. `TurnTimer` knows the `clocks`.

    A `long` pair looks for slow calls. A case's pair that `is_first` may be `for_record`, and then
    also times each side by itself. One that `reads_power` does so again. One that `is_spare` may
    not be needed. With `one_queue` to the GPU, its processes start sooner.

    One that `is_slow` is timed as a `SlowPair`. If it also `has_equal_kernels` on both sides, its
    turns may serve for the record, and no power is read then.
    """

    entry: Entry
    lane: int
    clocks: Sequence[str]
    long: bool = False
    is_first: bool = False
    for_record: bool = False
    reads_power: bool = False
    is_spare: bool = False
    one_queue: bool = False
    is_slow: bool = False
    has_equal_kernels: bool = False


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
    own_times: dict[Entry, OwnTimes] = field(default_factory=lambda: defaultdict(OwnTimes))
    # Each lane's present import has a number of its own.
    imports: list[int] = field(init=False)
    _threads: dict[Entry, Threads] = field(default_factory=lambda: defaultdict(Threads))
    # These cases seemed slow only while they were counted among others.
    _quick: set[Entry] = field(default_factory=set)
    _too_large: set[Entry] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.imports = [*range(len(self.lanes))]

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
            are_ready = [all([*map(_is_ready, jobs)]) for jobs in pairs]
            slow = {
                place: pair
                for place in itertools.compress(range(len(orders)), are_ready)
                if (pair := self._slow_pair(orders[place], pairs[place]))
            }
            warm_up([*slow.values()])
            self._begin_slow_pairs([(orders[place], pair) for place, pair in slow.items()])
            for place, (order, jobs) in enumerate(zip(orders, pairs, strict=True)):
                if (revised := revise(order)) is None:
                    continue
                turns = None
                with contextlib.suppress(PairFailed):
                    if are_ready[place]:
                        turns = self._finish_pair(revised, jobs, slow.get(place))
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
            if slow := self._slow_pair(order, jobs):
                self._begin_slow_pairs([(order, slow)])
            if on_gpu or order.entry in self.crowded:
                return self._finish_pair(order, jobs, slow)
            self._time_alone(order, dict(enumerate(jobs)))
            waiting = Waiting(jobs)
            if (order.is_first or order.long) and waiting.after_glance() > 2 * _MOST_WAITING:
                return None
            turns = self._finish_pair(order, jobs)
            return None if waiting.share() > _MOST_WAITING else turns

    def _in_blocks(self, order: Order) -> dict[str, Turns]:
        """Time one side after the other, for a case whose sides do not fit in memory together."""
        readings = {}
        for side in either_order():
            with self._go_live(order, side, 1) as job:
                frozen(job, job.ready())
                self._time_alone(order, {side: job})
                (readings[side],) = self._conversation(order, [job]).readings(order.clocks)
                self._note_device(order, {side: job})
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

    def _is_slow(self, order: Order) -> bool:
        return order.is_slow and order.entry not in self._quick

    def _slow_pair(self, order: Order, jobs: Sequence[LiveJob]) -> SlowPair | None:
        if self._is_slow(order) and "time" in order.clocks:
            return SlowPair(jobs, self._threads[order.entry], self.enough)
        return None

    def _begin_slow_pairs(self, pairs: Sequence[tuple[Order, SlowPair]]) -> None:
        """Take the turns of first pairs that are long, and have them look for slow calls together.

        A pair that fails here fails again when it is finished.
        """
        begun = []
        for order, pair in pairs:
            if order.is_first and order.long:
                with contextlib.suppress(PairFailed):
                    self._begin_slow_pair(order, pair)
                    begun.append(pair)
        look_for_slow_calls(begun, math.ceil(cases_at_once(self.lanes) * _SHARE_OF_BUSY_CORES))

    def _begin_slow_pair(self, order: Order, pair: SlowPair) -> None:
        own = self.own_times[order.entry]
        if not order.has_equal_kernels and self._time_alone(order, dict(enumerate(pair.jobs))):
            pair.is_warm, pair.threads.seconds = True, own.seconds
        pair.begin()
        seconds = max(usual_seconds(pair.turns))
        if order.is_first and seconds < SLOW_STEP:
            self._quick.add(order.entry)
            return
        if order.for_record and not own.clocked and seconds >= _SECONDS_AS_SAMPLE:
            own.note_turns(pair.readings, self.lanes[0][0].run.effort)
        pair.make_precise()

    def _finish_pair(
        self, order: Order, jobs: Sequence[LiveJob], slow: SlowPair | None = None
    ) -> dict[str, Turns]:
        clocks, earlier = order.clocks, [list[Reading](), list[Reading]()]
        if order.reads_power:
            self.own_times[order.entry].read_power(jobs)
        if slow and not slow.turns and "time" in clocks and self._is_slow(order):
            self._begin_slow_pair(order, slow)
        if slow and slow.turns and self._is_slow(order):
            if order.long:
                slow.make_long()
            clocks, earlier = [clock for clock in clocks if clock != "time"], slow.readings
        self._time_alone(order, dict(enumerate(jobs)))
        old, new = self._conversation(order, jobs).readings(clocks)
        self._note_device(order, dict(enumerate(jobs)))
        return by_metric(earlier[0] + old, earlier[1] + new)

    def _time_alone(self, order: Order, jobs: BySide) -> bool:
        """Time these sides for their records if that is still to do, and say whether it was."""
        is_wanted = order.for_record and "time" in order.clocks
        return is_wanted and self.own_times[order.entry].time_once(jobs)

    def _note_device(self, order: Order, jobs: BySide) -> None:
        if order.for_record and set(order.clocks) != {"time"}:
            self.own_times[order.entry].note_device(jobs)

    def _conversation(self, order: Order, jobs: Sequence[LiveJob]) -> Conversation:
        budget = self.lanes[0][0].run.effort.budget
        take_turn = slow_turn if self._is_slow(order) and len(jobs) == 2 else None
        return Conversation(jobs, budget, self.enough, order.long, take_turn)


def _is_ready(job: LiveJob) -> bool:
    is_ready = job.ready() is not None
    job.freeze()
    return is_ready
