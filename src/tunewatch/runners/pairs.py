"""Start fresh pairs of processes, one for each side of a `Step`, and time them.

A stretch is a run of consecutive turns. A case's first three pairs skip ahead to successive
stretches, so that together they time an unbroken series of calls and meet a rare slow call.
"""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tunewatch.core.machine import usable_cores
from tunewatch.core.metric import Turns
from tunewatch.core.record import Outcome
from tunewatch.runners.lanes import Lane, import_lanes
from tunewatch.runners.turns import (
    Conversation,
    JobEnded,
    Reading,
    between,
    by_metric,
    either_order,
)
from tunewatch.suite.selection import Entry

# A stretch has at least this many turns, so three pairs see a slow call that comes once in 21.
_LEAST_TURNS = 7
# A noisy pair may go on for this many stretches, which is twice those 21 calls.
_MOST_STRETCHES = 6
# Every pair leaves this many turns untimed, as the first pair needs them to find the pace.
_WARM_UP_TURNS = 2
# This many turns are enough for `device_time`, which repeats to a part in a thousand. A rare slow
# call may therefore show only in `time`.
_LEAST_DEVICE_TURNS = 2


@dataclass
class Pace:
    """A case's number of `calls` in a turn, and of `turns` in a stretch.

    Its first pair sets them.
    """

    calls: int = 0
    turns: int = 0
    has_slow_reset: bool = False


@dataclass(eq=False)
class Taken:
    """What a pair has measured.

    stretch: the number of the stretch at which its timing starts.
    readings: each side's turns.
    alone: each side's times as `run` takes them, without turns.
    seconds: how long the pair has had the device to itself.
    """

    stretch: int
    readings: list[list[Reading]] = field(default_factory=lambda: [[], []])
    alone: dict[int, Outcome] = field(default_factory=dict)
    seconds: float = 0.0
    crowded: bool = False
    is_fair: bool = True
    failure: Outcome | None = None
    failed_side: int | None = None

    @property
    def turns(self) -> dict[str, Turns]:
        found = by_metric(*self.readings)
        return found if self.is_fair else dict.fromkeys(found, ())


class Order(NamedTuple):
    """The instructions for one pair, which runs in `lane` and writes its results into `taken`.

    turns_wanted: asked during the pair, for the number of turns that its wall time needs.
    times_alone: asked during the pair, for whether to time each side without turns too.
    one_queue: whether CUDA starts with a single queue to the GPU, which is quicker.
    """

    entry: Entry
    lane: int
    taken: Taken
    pace: Pace
    times_wall: bool
    device_clock: str | None
    turns_wanted: Callable[[], int]
    times_alone: Callable[[], bool]
    one_queue: bool


def take_together(lanes: Sequence[Lane], orders: Sequence[Order]) -> None:
    """Build the pairs at once, and time one after the other.

    Processes on one card hold each other up, so no two pairs are timed at once.
    """
    _take(lanes, orders, either_order())


def take_apart(lanes: Sequence[Lane], orders: Sequence[Order]) -> None:
    """Time one side after the other, for a case whose sides do not fit in memory together."""
    for side in either_order():
        _take(lanes, orders, [side])


def _take(lanes: Sequence[Lane], orders: Sequence[Order], sides: Sequence[int]) -> None:
    # With cores to spare, the lanes of later pairs import now too.
    is_roomy = len(usable_cores()) >= 2 * len(lanes)
    needed = lanes if is_roomy else [lanes[order.lane] for order in orders]
    import_lanes(needed, [order.entry for order in orders])
    with contextlib.ExitStack() as live:
        pairs = [_LivePair(order, lanes[order.lane]) for order in orders]

        def for_each(work: Callable[[_LivePair], object]) -> None:
            for pair in (pair for pair in pairs if pair.taken.failure is None):
                try:
                    work(pair)
                except JobEnded as ended:
                    pair.taken.failure, pair.taken.failed_side = ended.outcome, ended.side

        def for_all_at_once(begin: Callable[[_LivePair], object]) -> None:
            for_each(begin)
            for_each(lambda pair: pair.conversation.collect())

        for_each(lambda pair: pair.start(live, sides, among=len(pairs)))
        for_each(lambda pair: pair.conversation.wait_until_built())
        for_each(_LivePair.find_pace)
        if lanes[0][0].run.device.gpu:
            for_all_at_once(_LivePair.begin_skipping)
            # A reset may outlast its call. A GPU's host has many cores, so all pairs reset at once.
            while any(pair.needs_reset for pair in pairs):
                for_all_at_once(_LivePair.begin_reset)
                for_each(_LivePair.time_after_reset)
        for_each(_LivePair.time_wall)
        # The profiler slows every later launch, so it comes last.
        for_all_at_once(_LivePair.begin_profiler)
        for_each(_LivePair.time_device)
        for pair in pairs:
            pair.conversation.end()


class _LivePair:
    """The stages of one pair. A `begin_` method starts untimed work and returns at once."""

    def __init__(self, order: Order, lane: Lane) -> None:
        self._order, self.taken, self._lane = order, order.taken, lane
        self._budget = lane[0].run.effort.budget
        self.conversation = Conversation(order.taken.readings, on_gpu=bool(lane[0].run.device.gpu))
        self._turns_wanted: int | None = None

    def start(self, live: contextlib.ExitStack, sides: Sequence[int], among: int) -> None:
        entry = self._order.entry
        for side in sides:
            target = self._lane[side]
            timeout = len(sides) * among * target.run.timeout(entry)
            job = target.go_live(entry, timeout, self._order.one_queue, self._lane[1 - side])
            self.conversation.jobs[side] = live.enter_context(job)
            # A lone pair builds its sides in turn: cuDNN's search needs the GPU, threads the cores.
            if among == 1:
                self.conversation.wait_until_built()

    def find_pace(self) -> None:
        pace = self._order.pace
        if self._order.times_wall and not pace.calls:
            pace.calls, spent = self.conversation.calls_for_a_turn()
            pace.turns = max(_LEAST_TURNS, round(self._budget / spent.in_all))
            pace.has_slow_reset = pace.calls == 1 and spent.in_all > 1.5 * spent.in_calls

    def begin_skipping(self) -> None:
        if self._order.times_wall and self._calls_to_skip > 0:
            self.conversation.begin_skipping(self._calls_to_skip)

    @property
    def needs_reset(self) -> bool:
        is_slow = self._order.times_wall and self._order.pace.has_slow_reset
        return is_slow and self.taken.failure is None and self._needs_turn

    def begin_reset(self) -> None:
        if self.needs_reset:
            self.conversation.begin("prepare")

    def time_after_reset(self) -> None:
        if self.needs_reset:
            self.taken.seconds += self.conversation.take_turn("time", keep=True).in_all

    def time_wall(self) -> None:
        order, conversation, began = self._order, self.conversation, time.monotonic()
        if order.times_wall:
            while self._calls_to_skip > 0:
                conversation.take_turn("time", min(order.pace.calls, self._calls_to_skip))
            while self._needs_turn:
                conversation.take_turn("time", order.pace.calls, keep=True)
            self.taken.crowded, self.taken.is_fair = (
                conversation.crowding.has_begun,
                conversation.crowding.is_fair,
            )
        if order.times_alone():
            self._note_alone("alone")
        self.taken.seconds += time.monotonic() - began

    def begin_profiler(self) -> None:
        if self._order.device_clock == "kernel_sum":
            self.conversation.begin("start_profiler")

    def time_device(self) -> None:
        if not (clock := self._order.device_clock):
            return
        began = time.monotonic()
        quickest = min(
            self.conversation.take_turn(clock, keep=True) for _ in range(_LEAST_DEVICE_TURNS)
        )
        for _ in range(math.ceil(self._budget / quickest.in_all) - _LEAST_DEVICE_TURNS):
            self.conversation.take_turn(clock, keep=True)
        if self.taken.alone:
            self._note_alone("device_so_far")
        self.taken.seconds += time.monotonic() - began

    @property
    def _needs_turn(self) -> bool:
        """Whether to time another turn. The noise of the first stretch decides how many follow."""
        stretch, kept = self._order.pace.turns, self.conversation.turns_kept
        if kept < stretch or len(self.conversation.jobs) == 1:
            return kept < stretch
        if self._turns_wanted is None:
            # A random length keeps a periodic slow call from being counted too often or too seldom.
            most = between(_MOST_STRETCHES * stretch // 2, _MOST_STRETCHES * stretch)
            self._turns_wanted = min(self._order.turns_wanted(), most)
        return kept < self._turns_wanted

    @property
    def _calls_to_skip(self) -> int:
        pace = self._order.pace
        first_turn = _WARM_UP_TURNS + self.taken.stretch * pace.turns
        return first_turn * pace.calls - self.conversation.calls_made

    def _note_alone(self, request: str) -> None:
        for side, answer in self.conversation.ask_each(request).items():
            outcome = Outcome.from_json(answer)
            self.taken.alone[side] = self.taken.alone.get(side, outcome).with_metrics_of(outcome)
