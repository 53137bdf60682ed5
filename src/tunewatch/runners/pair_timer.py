"""Time pairs of processes that are alive and have built their case."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tunewatch.core.metric import SLOW_STEP
from tunewatch.core.settings import Effort
from tunewatch.runners.job import LiveJob
from tunewatch.runners.own_times import BySide, OwnTimes
from tunewatch.runners.shared_calls import SharingPair, take_shared_calls, warm_up
from tunewatch.runners.slow_pairs import SlowCase, SlowPair, slow_turn
from tunewatch.runners.turns import Conversation, Enough, PairFailed, Reading, Turns, by_metric
from tunewatch.suite.selection import Entry

# The card reaches its clocks within such a call, so a turn of it is as good as a sample.
_SECONDS_AS_SAMPLE = 0.1


class Order(NamedTuple):
    """One pair to take, in a lane. `TurnTimer` knows the `clocks`.

    A `long` pair looks for slow calls. A case's pair that `is_first` may be `for_record`, and then
    also times each side by itself. One that `reads_power` does so again. One that `is_spare` may
    not be needed. With `one_queue` to the GPU, its processes start sooner.

    One that `is_slow` is timed as a `SlowPair`, and `may_share` the card with others. If it
    `has_equal_kernels` on both sides, its turns may serve for the record, and no power is read.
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
    may_share: bool = False
    has_equal_kernels: bool = False


@dataclass
class PairTimer:
    """What the pairs have shown of each case. Up to `at_once` slow ones may call together."""

    effort: Effort
    enough: Enough
    at_once: int
    own_times: dict[Entry, OwnTimes] = field(default_factory=lambda: defaultdict(OwnTimes))
    _slow_cases: dict[Entry, SlowCase] = field(default_factory=lambda: defaultdict(SlowCase))

    def begin_slow_pairs(
        self, orders: Sequence[Order], jobs: Mapping[int, Sequence[LiveJob]]
    ) -> dict[int, SlowPair]:
        """Take the turns that slow pairs may share. Both mappings go by an order's place.

        A pair that fails here fails again when it is finished.
        """
        slow = {
            place: SlowPair(own, self._slow_cases[order.entry], self.enough)
            for place, own in jobs.items()
            if self._is_slow(order := orders[place]) and "time" in order.clocks
        }
        if len(slow) > 1:
            warm_up([*slow.values()])
        sharing = []
        for place, pair in slow.items():
            with contextlib.suppress(PairFailed):
                if (order := orders[place]).is_first:
                    self._begin_case(order, pair)
                # Turns that have shown slow calls are the only ones that can measure them.
                if order.may_share and not order.is_spare and (order.is_first or not order.long):
                    sharing.append(SharingPair(pair, order.long))
        take_shared_calls(sharing, self.at_once)
        return slow

    def finish(
        self, order: Order, jobs: Sequence[LiveJob], slow: SlowPair | None = None
    ) -> dict[str, Turns]:
        """Take the turns for which a pair needs the device to itself, and return all of its own."""
        clocks, wall_times = order.clocks, dict[str, Turns]()
        if slow and "time" in clocks and self._is_slow(order):
            slow.finish(order.long)
            clocks, wall_times = [clock for clock in clocks if clock != "time"], slow.by_metric
        # A slow pair's turns come first, so that a rare slow call keeps its place among them.
        if order.reads_power:
            self.own_times[order.entry].read_power(jobs)
        old, new = self.readings(order, dict(enumerate(jobs)), clocks)
        return wall_times | by_metric(old, new)

    def readings(self, order: Order, jobs: BySide, clocks: Sequence[str]) -> list[list[Reading]]:
        """Return the readings of these sides' turns, and note what their records need."""
        self.time_alone(order, jobs)
        take_turn = slow_turn if self._is_slow(order) and len(jobs) == 2 else None
        budget, sides = self.effort.budget, [*jobs.values()]
        found = Conversation(sides, budget, self.enough, order.long, take_turn).readings(clocks)
        if order.for_record and set(order.clocks) != {"time"}:
            self.own_times[order.entry].note_device(jobs)
        return found

    def time_alone(self, order: Order, jobs: BySide) -> bool:
        """Time these sides for their records if that is still to do, and say whether it was."""
        is_wanted = order.for_record and "time" in order.clocks
        return is_wanted and self.own_times[order.entry].time_once(jobs)

    def _is_slow(self, order: Order) -> bool:
        """Say whether a case is slow. It may have seemed so only while it was counted."""
        seconds = self._slow_cases[order.entry].seconds
        return order.is_slow and max(seconds, default=SLOW_STEP) >= SLOW_STEP

    def _begin_case(self, order: Order, pair: SlowPair) -> None:
        own = self.own_times[order.entry]
        if not order.has_equal_kernels and self.time_alone(order, dict(enumerate(pair.jobs))):
            pair.is_warm, pair.case.seconds = True, own.seconds
        pair.begin()
        if order.for_record and not own.clocked and max(pair.case.seconds) >= _SECONDS_AS_SAMPLE:
            own.note_turns(pair.readings, self.effort)
