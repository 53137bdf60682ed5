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
from tunewatch.runners.shared_turns import (
    Sharing,
    SharingPair,
    may_use_one_thread,
    take_shared_turns,
    try_sharing,
)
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
# Calls that are timed at once keep about this share of the cores busy.
_SHARE_OF_BUSY_CORES = 1 / 3


class Order(NamedTuple):
    """One pair to take, in a lane. `TurnTimer` knows the `clocks`.

    A `long` pair looks for slow calls. A case's pair that `is_first` may be `for_record`, and then
    also times each side by itself. One that `rereads_power` does so a second time. One that
    `is_spare` may not be needed. With `one_queue` to the GPU, its processes start sooner.
    """

    entry: Entry
    lane: int
    clocks: Sequence[str]
    long: bool = False
    is_first: bool = False
    for_record: bool = False
    rereads_power: bool = False
    is_spare: bool = False
    one_queue: bool = False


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
    _sharing: dict[Entry, Sharing] = field(default_factory=dict)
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
            shared: dict[int, SharingPair] = {}
            for place in itertools.compress(range(len(orders)), are_ready):
                order, jobs = orders[place], pairs[place]
                try:
                    self._begin_pair(order, jobs)
                except PairFailed:
                    are_ready[place] = False
                    continue
                if not order.is_spare and (pair := self._sharing_pair(order, jobs)):
                    shared[place] = pair
            take_shared_turns([*shared.values()])
            for place, (order, jobs) in enumerate(zip(orders, pairs, strict=True)):
                if (revised := revise(order)) is None:
                    continue
                turns = None
                with contextlib.suppress(PairFailed):
                    if are_ready[place]:
                        turns = self._finish_pair(revised, jobs, shared.get(place))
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
            self._begin_pair(order, jobs)
            if on_gpu or order.entry in self.crowded:
                return self._finish_pair(order, jobs)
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

    def _begin_pair(self, order: Order, jobs: Sequence[LiveJob]) -> None:
        """Time each side by itself if need be, and learn whether the sides may call at once."""
        entry, own = order.entry, self.own_times[order.entry]
        if self._time_alone(order, dict(enumerate(jobs))) and self.lanes[0][0].run.device.gpu:
            alone = [side.metrics["time"].value for side in own.clocked]
            if min(alone) >= SLOW_STEP:
                most_pairs = math.ceil(cases_at_once(self.lanes) * _SHARE_OF_BUSY_CORES)
                self._sharing[entry] = try_sharing(jobs, alone, most_pairs)
        if order.rereads_power:
            own.reread_power(jobs)

    def _sharing_pair(self, order: Order, jobs: Sequence[LiveJob]) -> SharingPair | None:
        if "time" in order.clocks and order.entry in self._sharing:
            return SharingPair(jobs, self._sharing[order.entry], order.long)
        return None

    def _finish_pair(
        self, order: Order, jobs: Sequence[LiveJob], shared: SharingPair | None = None
    ) -> dict[str, Turns]:
        """Take the turns for which the pair needs the device to itself."""
        clocks, earlier = order.clocks, [list[Reading](), list[Reading]()]
        if not shared and (shared := self._sharing_pair(order, jobs)):
            take_shared_turns([shared])
        if shared and shared.failure:
            raise shared.failure
        if shared and shared.is_done:
            clocks, earlier = [clock for clock in clocks if clock != "time"], shared.readings
        conversation = self._conversation(order, jobs)
        if shared and not shared.is_done:
            conversation.one_thread = may_use_one_thread(jobs, shared.sharing)
        # A slow call needs no warm-up.
        old, new = conversation.readings(clocks, is_warm=shared is not None)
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
        return Conversation(jobs, self.lanes[0][0].run.effort.budget, self.enough, order.long)


def _is_ready(job: LiveJob) -> bool:
    is_ready = job.ready() is not None
    job.freeze()
    return is_ready
