"""Time cases in more and more pairs of processes, until each has a verdict."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from tunewatch.analysis.energy import needs_second_reading
from tunewatch.analysis.layouts import can_hide_change, heeding_layouts
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import (
    PAIRS_FOR_CHANGE,
    PAIRS_FOR_SAME,
    Timings,
    has_slow_calls,
    is_mostly_on_gpu,
    is_precise,
    judge_gpu_timings,
    judge_timings,
)
from tunewatch.core.change import Change
from tunewatch.core.status import Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.lanes import Lane, cases_at_once, widened
from tunewatch.runners.neighbours import free_memory_on
from tunewatch.runners.own_times import lacks_power
from tunewatch.runners.pair_timer import Order
from tunewatch.runners.pairs import Pairs
from tunewatch.runners.turns import PairFailed, Turns
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.imports import ImportUse
from tunewatch.tracking.paired import Paired, ToTime
from tunewatch.tracking.resting import may_leave_device_time, may_rest, rules_out_loss
from tunewatch.tracking.waves import Wave

# A case that looks changed waits this long at most for the restart that it needs.
_PATIENCE = 30
# Until the pairs have taken this long, every case goes on to a verdict.
_SECONDS_FOR_ALL = 45
_LEAST_PAIRS_A_WAVE, _SPARE_PAIRS = 2, 3
# A wave leaves this much of the GPU's free memory for what building needs beyond a call.
_SPARE_MEMORY = 0.15

Judge = Callable[[Timings, Thresholds], list[Change]]


class Pairing:
    """The pairs of some cases, which are taken in the order in which they were added.

    Unless it `heeds_layouts`, a verdict may rest on any number of imports.
    """

    def __init__(
        self,
        lanes: Sequence[Lane],
        limits: Limits,
        metrics: Metrics = None,
        judge: Judge | None = None,
        heeds_layouts: bool = True,
    ) -> None:
        self._limits, self._metrics, self._heeds_layouts = limits, metrics, heeds_layouts
        self._judge = judge or (judge_gpu_timings if lanes[0][0].run.device.gpu else judge_timings)
        threshold_of = limits.thresholds.in_pairs
        if heeds_layouts and can_hide_change(threshold_of("time")):
            lanes = widened(lanes, 2)
        self._pairs = Pairs(lanes, lambda metric, turns: is_precise(turns, threshold_of(metric)))
        self._run = lanes[0][0].run
        # This is the time by which a waiting case must get its restart.
        self._restart_by = math.inf
        self._lanes, self._at_once = len(lanes), cases_at_once(lanes)
        # With many cores and no budget, keeping them busy matters more than an early verdict.
        self.goes_broad = self._at_once > 2 and math.isinf(limits.deadline)
        self._cases: dict[Entry, ToTime] = {}
        self._shares: dict[Entry, float] = {}
        self._undecided: list[Entry] = []
        # This counts each case's pairs in each lane.
        self._since_import = defaultdict[Entry, Counter[int]](Counter)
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
        """List the cases that may go on, the most urgent first. Restart a lane if it must."""
        if not (by_urgency := sorted(self._undecided, key=self._urgency)):
            return []
        first, ready = by_urgency[0], [entry for entry in by_urgency if self._lanes_for(entry)]
        is_kept_waiting = self._looks_changed(first) and first not in ready
        if not is_kept_waiting:
            self._restart_by = math.inf
        elif math.isinf(self._restart_by):
            self._restart_by = time.monotonic() + _PATIENCE
        if ready and time.monotonic() <= self._restart_by:
            return ready
        if only_urgent and not is_kept_waiting:
            return []
        self._run.progress.say(f"Importing afresh, for {len(by_urgency)} undecided")
        self._pairs.renew()
        for own in self._since_import.values():
            del own[self._lanes - 1]
        self._restart_by = math.inf
        return by_urgency

    def _urgency(self, entry: Entry) -> tuple[bool, bool]:
        # If all cases begin before any goes on, their last pairs can share the same waves.
        has_had_enough = self.results[entry].pairs >= (1 if self.goes_broad else PAIRS_FOR_SAME)
        return not self._looks_changed(entry), has_had_enough

    def _lanes_for(self, entry: Entry) -> list[int]:
        return self._use_by(entry).open_lanes(self._lanes)

    def _use_by(self, entry: Entry) -> ImportUse:
        own, present = self.results[entry], self._since_import[entry]
        return ImportUse(own.pairs, present, own.awaits_imports, own.imports_disagree)

    def _wave(self, ready: Sequence[Entry]) -> list[Order]:
        """Plan the pairs that are to be built at once: as many as the cores and the GPU hold."""
        gpu = self._run.device.gpu
        wave = Wave(self._lanes, (1 - _SPARE_MEMORY) * free_memory_on(gpu) if gpu else 0)
        for entry in ready:
            wanted, memory = self._wanted(entry), self._cases[entry].memory
            fitting = wave.fitting(memory, self._at_once * 3 // 2) if memory else 0
            if memory and (fitting >= min(len(wanted), PAIRS_FOR_SAME) or not wave.orders):
                wave.add(wanted[:fitting], memory, self._use_by(entry))
            if not wave.orders:
                return [wanted[0]._replace(lane=self._lanes_for(entry)[0])]
        # Idle cores build spare pairs, which are timed only if they turn out to be needed.
        for entry in _SPARE_PAIRS * [*dict.fromkeys(order.entry for order in wave.orders)]:
            memory = self._cases[entry].memory
            if memory and wave.fitting(memory, self._at_once):
                spare = self._usual_order(entry)._replace(is_spare=True)
                wave.add([spare], memory, self._use_by(entry))
        return wave.orders

    def _wanted(self, entry: Entry) -> list[Order]:
        """List the pairs that the case is likely to need next."""
        if self.results[entry].pairs:
            return self._further_orders(entry)
        return self._first_orders(entry)

    def _first_orders(self, entry: Entry) -> list[Order]:
        case, usual = self._cases[entry], self._usual_order(entry)
        count = PAIRS_FOR_SAME
        # On a GPU, a step that is slow or does equal work is often decided by fewer pairs.
        if self._judge is judge_gpu_timings and (case.is_slow or case.has_equal_work):
            count = _LEAST_PAIRS_A_WAVE
        orders = [usual] * count
        # A screened case is timed for its counts alone. Nothing hints at rare slow calls, and
        # nobody has asked for a record of its times.
        is_asked_for = not entry.is_screened
        orders[0] = usual._replace(
            long=is_asked_for, is_first=True, for_record=is_asked_for and case.is_unrecorded
        )
        return orders

    def _further_orders(self, entry: Entry) -> list[Order]:
        own, usual = self.results[entry], self._usual_order(entry)
        is_lower = all((row.ratio or 1) < 1 for row in own.open_rows)
        looks_changed = self._looks_changed(entry) and (self._cases[entry].can_gain or not is_lower)
        goal = PAIRS_FOR_CHANGE if looks_changed else PAIRS_FOR_SAME
        # A slow pair costs more than its share of another wave.
        is_costly = self._cases[entry].is_slow and not looks_changed
        missing = max(goal - own.pairs, 1 if is_costly else _LEAST_PAIRS_A_WAVE)
        orders = [usual] * min(missing, self._most_pairs(entry) - own.pairs)
        if own.pairs + len(orders) == PAIRS_FOR_CHANGE:
            # Each of many cases needs strong evidence, which often takes one pair more.
            orders.append(usual._replace(is_spare=True))
        return orders

    def _doubts_power(self, entry: Entry) -> bool:
        """Say whether the energy may have changed, and too few readings of power show it."""
        own, threshold = self.results[entry], self._limits.thresholds.of("energy")
        if not self._looks_changed(entry):
            return False
        if lacks_power(own.clocked):
            return any(abs((row.ratio or 1) - 1) > threshold / 2 for row in own.changes)
        times = (row for row in own.changes if row.metric == "time")
        return any(needs_second_reading(own.power_readings, row, threshold) for row in times)

    def _most_pairs(self, entry: Entry) -> int:
        """Return the limit. It is doubled for a likely change of `device_time` or of rare calls."""
        is_on_device = all(row.metric == "device_time" for row in self.results[entry].open_rows)
        if self._looks_changed(entry) and (is_on_device or self._has_slow_calls(entry)):
            return 2 * self._limits.max_pairs
        return self._limits.max_pairs

    def _has_slow_calls(self, entry: Entry) -> bool:
        pairs = self.results[entry].turns.get("time", [])
        return has_slow_calls(pairs, self._limits.thresholds.in_pairs("time"))

    def _usual_order(self, entry: Entry) -> Order:
        case = self._cases[entry]
        return Order(
            entry,
            0,
            self._open_clocks(entry),
            self._has_slow_calls(entry),
            reads_power=self._doubts_power(entry),
            one_queue=case.has_one_stream,
            is_slow=case.is_slow and bool(self._run.device.gpu),
            # A change is confirmed by pairs that have the card to themselves.
            may_share=self.results[entry].pairs < PAIRS_FOR_SAME and not self._looks_changed(entry),
            has_equal_kernels=case.has_equal_kernels,
        )

    def _revised(self, order: Order) -> Order | None:
        """Bring an order up to date with the pairs of its wave that have been judged since."""
        if not self.results[order.entry].pairs:
            # No other pair may stand in for a first one that has failed.
            return order if order.is_first else None
        if self._is_final(order.entry):
            return None
        usual = self._usual_order(order.entry)
        is_long = order.long or usual.long
        return order._replace(clocks=usual.clocks, long=is_long, reads_power=usual.reads_power)

    def _looks_changed(self, entry: Entry) -> bool:
        return any(
            abs((row.ratio or 1) - 1) > self._limits.thresholds.in_pairs(row.metric)
            and not (row.interval and row.interval[0] <= 1 <= row.interval[1])
            for row in self.results[entry].open_rows
        )

    def _is_final(self, entry: Entry) -> bool:
        own, open_rows = self.results[entry], self.results[entry].open_rows
        is_decided = own.changes and not open_rows and self._judged(entry) >= own.turns.keys()
        if own.failure or own.pairs >= self._most_pairs(entry) or is_decided:
            return True
        if own.pairs < PAIRS_FOR_SAME or not open_rows:
            return False
        case = self._cases[entry]
        if not case.can_gain and rules_out_loss(own, self._limits):
            return True
        return self._seconds > _SECONDS_FOR_ALL and may_rest(entry, case, own, self._limits)

    def _judged(self, entry: Entry) -> set[str]:
        return {row.metric for row in self.results[entry].changes}

    def _take(self, orders: Sequence[Order]) -> None:
        if len(orders) == 1:
            self._take_alone(orders[0])
            return
        self._pairs.take_wave(orders, self._revised, self._note_in_wave)

    def _note_in_wave(self, order: Order, turns: dict[str, Turns] | None) -> None:
        if turns is not None:
            self._note(order, turns)
        elif not order.is_spare:
            self._cases[order.entry] = replace(self._cases[order.entry], memory=None)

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
            own.imports.clear()
            own.pairs = 0
            self._since_import[order.entry].clear()
        self._note(order, turns)

    def _note(self, order: Order, found: dict[str, Turns]) -> None:
        entry, own = order.entry, self.results[order.entry]
        own.pairs += 1
        self._since_import[entry][order.lane] += 1
        alone = self._pairs.timer.own_times[entry]
        own.clocked, own.reread = alone.clocked, alone.reread
        for metric, turns in found.items():
            if self._metrics is None or metric in self._metrics:
                own.turns.setdefault(metric, []).append(turns)
                own.imports.setdefault(metric, []).append(self._pairs.imports[order.lane])
        own.rate = self._chance_for(entry)
        one_thread = entry in self._pairs.crowded
        own.changes = [replace(row, one_thread=one_thread) for row in self._verdicts(entry)]

    def _verdicts(self, entry: Entry) -> Iterator[Change]:
        own = self.results[entry]
        timings = {(entry.case, metric): pairs for metric, pairs in own.turns.items()}
        thresholds = replace(self._limits.thresholds, false_discovery_rate=own.rate)
        for row in self._judge(timings, thresholds):
            metric = row.metric
            if self._heeds_layouts and not is_mostly_on_gpu(timings, entry.case, metric):
                threshold = thresholds.in_pairs(metric)
                row = heeding_layouts(row, own.turns[metric], own.imports[metric], threshold)
            yield row

    def _open_clocks(self, entry: Entry) -> Sequence[str]:
        """List the clocks that have not yet decided all of their metrics."""
        own = self.results[entry]
        undecided = {row.metric for row in own.open_rows} | (own.turns.keys() - self._judged(entry))
        if self._seconds > _SECONDS_FOR_ALL and may_leave_device_time(own, self._limits):
            undecided.remove("device_time")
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
