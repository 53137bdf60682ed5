"""Time cases in more and more pairs of processes, until each has a verdict."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from tunewatch.analysis.conclusions import is_bounded
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import (
    PAIRS_FOR_CHANGE,
    PAIRS_FOR_SAME,
    Timings,
    has_slow_calls,
    is_precise,
    judge_gpu_timings,
    judge_timings,
)
from tunewatch.core.change import Change
from tunewatch.core.status import Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.lanes import Lane
from tunewatch.runners.neighbours import free_memory_on
from tunewatch.runners.pairs import Order, Pairs
from tunewatch.runners.turns import PairFailed, Turns
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.paired import Paired, ToTime

# A case gets this many pairs from its second import, and as many as it has from each later one.
# So the five that a change needs span two imports.
_PAIRS_AN_IMPORT = 4
# A case that looks changed waits this long at most for the restart that it needs.
_PATIENCE = 30
# Until the pairs have taken this long, every case goes on to a verdict.
_SECONDS_FOR_ALL = 45
_LEAST_PAIRS_A_WAVE = 2
# A wave leaves this much of the GPU's free memory for what building needs beyond a call.
_SPARE_MEMORY = 0.15

Judge = Callable[[Timings, Thresholds], list[Change]]


class Pairing:
    """The pairs of some cases, which are taken in the order in which they were added."""

    def __init__(
        self,
        lanes: Sequence[Lane],
        limits: Limits,
        metrics: Metrics = None,
        judge: Judge | None = None,
    ) -> None:
        self._limits, self._metrics = limits, metrics
        self._judge = judge or (judge_gpu_timings if lanes[0][0].run.device.gpu else judge_timings)
        threshold_of = limits.thresholds.in_pairs
        self._pairs = Pairs(lanes, lambda metric, turns: is_precise(turns, threshold_of(metric)))
        self._run, self._imported = lanes[0][0].run, time.monotonic()
        self._lanes = range(len(lanes))
        self._cases: dict[Entry, ToTime] = {}
        self._shares: dict[Entry, float] = {}
        self._undecided: list[Entry] = []
        # This counts each case's pairs in each lane.
        self._since_import: Counter[tuple[Entry, int]] = Counter()
        self._seconds = 0.0
        self.results: dict[Entry, Paired] = {}

    def add(self, cases: Mapping[Entry, ToTime], share: float = 1) -> Self:
        """Add cases, which together get this `share` of the chance of a false alarm."""
        self._cases |= cases
        self._shares |= {entry: share / len(cases) for entry in cases}
        self.results |= {entry: Paired() for entry in cases}
        self._undecided += cases
        return self

    def one_by_one(self, only_urgent: bool = False) -> Iterator[tuple[Entry, bool]]:
        """Yield a case after each of its pairs or waves, and whether its verdicts are final.

        With `only_urgent`, the servers restart only for a case that looks changed.
        """
        while ready := self._next_cases(only_urgent):
            check_deadline(self._limits.deadline)
            began, orders = time.monotonic(), self._wave(ready)
            with self._run.holding():
                self._take(orders)
            self._seconds += time.monotonic() - began
            for entry in dict.fromkeys(order.entry for order in orders):
                if not self._is_final(entry):
                    yield entry, False
            for final in [*filter(self._is_final, self._undecided)]:
                self._undecided.remove(final)
                yield final, True

    def finish(self) -> dict[Entry, Paired]:
        for _ in self.one_by_one():
            pass
        return self.results

    def _next_cases(self, only_urgent: bool) -> list[Entry]:
        """List the cases that may go on, the most urgent first. Restart the servers if it must."""
        if not (by_urgency := sorted(self._undecided, key=self._urgency)):
            return []
        first, ready = by_urgency[0], [entry for entry in by_urgency if self._lanes_for(entry)]
        is_kept_waiting = self._looks_changed(first) and first not in ready
        if ready and not (is_kept_waiting and time.monotonic() > self._imported + _PATIENCE):
            return ready
        if only_urgent and not is_kept_waiting:
            return []
        self._run.progress.say(f"Importing afresh, for {len(by_urgency)} undecided")
        self._pairs.renew()
        self._since_import, self._imported = Counter(), time.monotonic()
        return by_urgency

    def _urgency(self, entry: Entry) -> tuple[bool, bool]:
        return not self._looks_changed(entry), self.results[entry].pairs >= PAIRS_FOR_SAME

    def _lanes_for(self, entry: Entry) -> list[int]:
        """List the lanes whose imports may give the case another pair, the least used first."""

        def may_go_on(lane: int) -> bool:
            taken = self._since_import[entry, lane]
            before = self.results[entry].pairs - taken
            return taken < (max(before, _PAIRS_AN_IMPORT) if before else PAIRS_FOR_SAME)

        by_use = sorted(self._lanes, key=lambda lane: self._since_import[entry, lane])
        return list(filter(may_go_on, by_use))

    def _wave(self, ready: Sequence[Entry]) -> list[Order]:
        """Plan the pairs that are to be built at once: as many as the lanes and the GPU hold."""
        gpu, orders = self._run.device.gpu, list[Order]()
        room = (1 - _SPARE_MEMORY) * free_memory_on(gpu) if gpu else 0
        for entry in ready:
            if not (memory := self._cases[entry].memory):
                break
            used = {order.lane for order in orders}
            free = [lane for lane in self._lanes_for(entry) if lane not in used]
            fitting, wanted = free[: int(room / memory)], self._wanted(entry)
            if len(fitting) >= min(len(wanted), PAIRS_FOR_SAME) or not orders:
                own = [order._replace(lane=n) for n, order in zip(fitting, wanted, strict=False)]
                orders, room = orders + own, room - memory * len(own)
            if not orders:
                break
        return orders or [self._wanted(ready[0])[0]._replace(lane=self._lanes_for(ready[0])[0])]

    def _wanted(self, entry: Entry) -> list[Order]:
        """List the pairs that the case is likely to need next."""
        own, case, clocks = self.results[entry], self._cases[entry], self._open_clocks(entry)
        threshold = self._limits.thresholds.in_pairs("time")
        usual = Order(entry, 0, clocks, has_slow_calls(own.turns.get("time", []), threshold))
        if own.pairs:
            goal = PAIRS_FOR_CHANGE if self._looks_changed(entry) else PAIRS_FOR_SAME
            count = max(goal - own.pairs, _LEAST_PAIRS_A_WAVE)
            return [usual] * min(count, self._limits.max_pairs - own.pairs)
        orders = [usual._replace(long=True, is_for_record=case.is_unrecorded)]
        one_pair_may_decide = case.is_slow and self._judge is judge_gpu_timings
        if not one_pair_may_decide:
            orders += [usual] * (PAIRS_FOR_SAME - 1)
        if "time" in clocks:
            # The wall clock is noisier than the device's, so it gets one pair more.
            orders.append(usual._replace(clocks=["time"]))
        return orders

    def _looks_changed(self, entry: Entry) -> bool:
        return any(
            abs((row.ratio or 1) - 1) > self._limits.thresholds.in_pairs(row.metric)
            and not (row.interval and row.interval[0] <= 1 <= row.interval[1])
            for row in self.results[entry].open_rows
        )

    def _is_final(self, entry: Entry) -> bool:
        own, open_rows = self.results[entry], self.results[entry].open_rows
        is_decided = own.changes and not open_rows and self._judged(entry) >= own.turns.keys()
        if own.failure or own.pairs >= self._limits.max_pairs or is_decided:
            return True
        is_long = self._seconds > _SECONDS_FOR_ALL and own.pairs >= PAIRS_FOR_SAME
        return is_long and bool(open_rows) and self._may_rest(entry)

    def _may_rest(self, entry: Entry) -> bool:
        """Say whether the case may stay undecided: its times show no change, and no large loss."""
        rows, limits = self.results[entry].open_rows, self._limits
        if any(row.metric == "device_time" for row in rows):
            return False
        if not all(is_bounded(row, limits.small_price) for row in rows):
            return False
        threshold_of = limits.thresholds.in_pairs
        is_near = all((row.ratio or 1) - 1 < threshold_of(row.metric) / 2 for row in rows)
        if entry.is_screened:
            return is_near or all(row.interval and row.interval[0] <= 1 for row in rows)
        return is_near and self._cases[entry].has_equal_work

    def _judged(self, entry: Entry) -> set[str]:
        return {row.metric for row in self.results[entry].changes}

    def _take(self, orders: Sequence[Order]) -> None:
        if len(orders) == 1:
            self._take_alone(orders[0])
            return
        for order, turns in zip(orders, self._pairs.take_wave(orders), strict=True):
            if turns is None:
                self._cases[order.entry] = replace(self._cases[order.entry], memory=None)
            else:
                self._note(order, turns)

    def _take_alone(self, order: Order) -> None:
        own, was_crowded = self.results[order.entry], order.entry in self._pairs.crowded
        try:
            turns = self._pairs.take(order)
        except PairFailed as failure:
            # The sides share their time limit, so a timeout says nothing of either.
            blames_new = failure.is_new_side and failure.outcome.status is not Status.TIMEOUT
            own.failures_of_new += blames_new
            if own.new_side_breaks or not blames_new:
                own.failure = failure.outcome
            return
        # A verdict rests on one number of threads, so a change of it starts the case again.
        if was_crowded != (order.entry in self._pairs.crowded):
            own.turns.clear()
        self._note(order, turns)

    def _note(self, order: Order, found: dict[str, Turns]) -> None:
        entry, own = order.entry, self.results[order.entry]
        own.pairs += 1
        self._since_import[entry, order.lane] += 1
        if len(clocked := self._pairs.clocked.get(entry, {})) == 2:
            own.clocked = [clocked[0], clocked[1]]
        for metric, turns in found.items():
            if self._metrics is None or metric in self._metrics:
                own.turns.setdefault(metric, []).append(turns)
        own.rate = self._chance_for(entry)
        timings = {(entry.case, metric): pairs for metric, pairs in own.turns.items()}
        thresholds = replace(self._limits.thresholds, false_discovery_rate=own.rate)
        one_thread = entry in self._pairs.crowded
        judged = self._judge(timings, thresholds)
        own.changes = [replace(row, one_thread=one_thread) for row in judged]

    def _open_clocks(self, entry: Entry) -> Sequence[str]:
        """List the clocks that have not yet decided all of their metrics."""
        own = self.results[entry]
        undecided = {row.metric for row in own.open_rows} | (own.turns.keys() - self._judged(entry))
        on_device = {metric == "device_time" for metric in undecided}
        clocks = self._cases[entry].clocks
        return [clock for clock in clocks if (clock != "time") in on_device] or clocks

    def _chance_for(self, entry: Entry) -> float:
        """Share the chance of a false alarm out. Each change found adds a share, as in LOND."""
        found = sum(
            any(row.verdict.is_change for row in own.changes) for own in self.results.values()
        )
        return self._limits.thresholds.false_discovery_rate * min(
            1, (found + 1) * self._shares[entry]
        )
