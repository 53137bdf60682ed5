"""Time cases in more and more pairs of processes, until each has a verdict."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from tunewatch.analysis.conclusions import is_bounded
from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import (
    PAIRS_FOR_CHANGE,
    PAIRS_FOR_SAME,
    Pair,
    Timings,
    has_slow_calls,
    is_precise,
    judge_timings,
)
from tunewatch.core.change import Change, Verdict
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.pairs import PairFailed, Pairs
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics

# A case gets this many pairs from its second import, and as many as it has from each later one.
# So the five that a change needs span two imports.
_PAIRS_AN_IMPORT = 4
# A case that looks changed waits this long at most for the restart that it needs.
_PATIENCE = 30
# Until the pairs have taken this long, every case goes on to a verdict.
_SECONDS_FOR_ALL = 45

Judge = Callable[[Timings, Thresholds], list[Change]]


@dataclass
class Paired:
    """One case's verdicts on time, and the turns that they rest on, by metric.

    `rate` is the case's share of the chance of a false alarm, and `failure` what ended its pairs.
    `failures_of_new` counts the pairs in which the new side failed.
    """

    changes: list[Change] = field(default_factory=list)
    turns: dict[str, list[Pair]] = field(default_factory=dict)
    rate: float = 0.0
    failure: Outcome | None = None
    pairs: int = 0
    failures_of_new: int = 0

    @property
    def new_side_breaks(self) -> bool:
        """Whether the new side has failed so often, and the old never, that it is no chance."""
        return self.failures_of_new >= PAIRS_FOR_CHANGE


class Pairing:
    """The pairs of some cases, which are taken in the order in which they were added."""

    def __init__(
        self,
        targets: Sequence[Target],
        limits: Limits,
        metrics: Metrics = None,
        judge: Judge = judge_timings,
    ) -> None:
        self._limits, self._metrics, self._judge = limits, metrics, judge
        threshold_of = limits.thresholds.in_pairs
        self._pairs = Pairs(
            targets[0], targets[1], lambda metric, turns: is_precise(turns, threshold_of(metric))
        )
        self._run, self._imported = targets[0].run, time.monotonic()
        self._clocks: dict[Entry, list[str]] = {}
        self._shares: dict[Entry, float] = {}
        self._undecided: list[Entry] = []
        self._equal_work: set[Entry] = set()
        self._since_import: Counter[Entry] = Counter()
        self._seconds = 0.0
        self.results: dict[Entry, Paired] = {}

    def add(
        self, clocks: Mapping[Entry, list[str]], share: float = 1, equal_work: Iterable[Entry] = ()
    ) -> Self:
        """Add cases, which together get this `share` of the chance of a false alarm.

        Those with `equal_work` make as many calls of Python and of operators on both sides.
        """
        self._clocks |= clocks
        self._shares |= {entry: share / len(clocks) for entry in clocks}
        self.results |= {entry: Paired() for entry in clocks}
        self._undecided += clocks
        self._equal_work.update(equal_work)
        return self

    def one_by_one(self, only_urgent: bool = False) -> Iterator[tuple[Entry, bool]]:
        """Yield a case after each of its pairs, and whether its verdicts are final.

        With `only_urgent`, the servers restart only for a case that looks changed.
        """
        while entry := self._next_case(only_urgent):
            check_deadline(self._limits.deadline)
            began = time.monotonic()
            self._take_pair(entry)
            self._seconds += time.monotonic() - began
            if not self._is_final(entry):
                yield entry, False
            for final in [*filter(self._is_final, self._undecided)]:
                self._undecided.remove(final)
                yield final, True

    def finish(self) -> dict[Entry, Paired]:
        for _ in self.one_by_one():
            pass
        return self.results

    def _next_case(self, only_urgent: bool) -> Entry | None:
        """Choose the case that looks changed, or else the first. Restart the servers if it must."""
        if not (by_urgency := sorted(self._undecided, key=self._urgency)):
            return None
        first, ready = by_urgency[0], [entry for entry in by_urgency if self._may_go_on(entry)]
        is_kept_waiting = self._looks_changed(first) and first not in ready
        if ready and not (is_kept_waiting and time.monotonic() > self._imported + _PATIENCE):
            return ready[0]
        if only_urgent and not is_kept_waiting:
            return None
        self._run.progress.say(f"Importing afresh, for {len(by_urgency)} undecided")
        self._pairs.renew()
        self._since_import, self._imported = Counter(), time.monotonic()
        return first

    def _urgency(self, entry: Entry) -> tuple[bool, bool]:
        return not self._looks_changed(entry), self.results[entry].pairs >= PAIRS_FOR_SAME

    def _may_go_on(self, entry: Entry) -> bool:
        taken = self._since_import[entry]
        before = self.results[entry].pairs - taken
        return taken < (max(before, _PAIRS_AN_IMPORT) if before else PAIRS_FOR_SAME)

    def _open_rows(self, entry: Entry) -> list[Change]:
        return [row for row in self.results[entry].changes if row.verdict is Verdict.INCONCLUSIVE]

    def _looks_changed(self, entry: Entry) -> bool:
        return any(
            abs((row.ratio or 1) - 1) > self._limits.thresholds.in_pairs(row.metric)
            and not (row.interval and row.interval[0] <= 1 <= row.interval[1])
            for row in self._open_rows(entry)
        )

    def _is_final(self, entry: Entry) -> bool:
        own, open_rows = self.results[entry], self._open_rows(entry)
        if own.failure or own.pairs >= self._limits.max_pairs or (own.changes and not open_rows):
            return True
        # In a long comparison, equal work that shows no sign of a change need only be bounded.
        may_rest = self._seconds > _SECONDS_FOR_ALL and entry in self._equal_work
        return (
            may_rest
            and own.pairs >= PAIRS_FOR_SAME
            and bool(open_rows)
            and all(
                row.metric != "device_time"
                and (row.ratio or 1) - 1 < self._limits.thresholds.in_pairs(row.metric) / 2
                and is_bounded(row, self._limits.small_price)
                for row in open_rows
            )
        )

    def _take_pair(self, entry: Entry) -> None:
        own, case, thresholds = self.results[entry], entry.case, self._limits.thresholds
        was_crowded, earlier = case in self._pairs.crowded, own.turns.get("time", [])
        long = not own.pairs or has_slow_calls(earlier, thresholds.in_pairs("time"))
        try:
            with self._run.holding():
                found = self._pairs.time(
                    case, self._open_clocks(entry), self._run.timeout(entry), long
                )
        except PairFailed as failure:
            # The sides share their time limit, so a timeout says nothing of either.
            blames_new = failure.is_new_side and failure.outcome.status is not Status.TIMEOUT
            own.failures_of_new += blames_new
            if own.new_side_breaks or not blames_new:
                own.failure = failure.outcome
            return
        own.pairs += 1
        self._since_import[entry] += 1
        # A verdict rests on one number of threads, so a change of it starts the case again.
        if was_crowded != (is_crowded := case in self._pairs.crowded):
            own.turns.clear()
        for metric, turns in found.items():
            if self._metrics is None or metric in self._metrics:
                own.turns.setdefault(metric, []).append(turns)
        own.rate = self._chance_for(entry)
        timings = {(case, metric): pairs for metric, pairs in own.turns.items()}
        judged = self._judge(timings, replace(thresholds, false_discovery_rate=own.rate))
        own.changes = [replace(row, one_thread=is_crowded) for row in judged]

    def _open_clocks(self, entry: Entry) -> list[str]:
        """List the clocks that have not yet decided all of their metrics."""
        on_device = {row.metric == "device_time" for row in self._open_rows(entry)}
        clocks = self._clocks[entry]
        return [clock for clock in clocks if (clock != "time") in on_device] or clocks

    def _chance_for(self, entry: Entry) -> float:
        """Share the chance of a false alarm out. Each change found adds a share, as in LOND."""
        found = sum(
            any(row.verdict.is_change for row in own.changes) for own in self.results.values()
        )
        return self._limits.thresholds.false_discovery_rate * min(
            1, (found + 1) * self._shares[entry]
        )


def clocks_for(old: Outcome, new: Outcome, metrics: Metrics) -> list[str]:
    """List the clocks that time these metrics, or all that both outcomes have."""
    if old.status.broken or new.status.broken:
        return []
    timed = {
        name
        for name, measurement in new.metrics.items()
        if name in old.metrics
        and is_timed(name, measurement.unit)
        and (metrics is None or name in metrics)
    }
    # `time` goes first, as the profiler slows later launches.
    clocks = ["time"] if timed - {"device_time"} else []
    if "device_time" in timed:
        methods = {side.metrics["device_time"].details["method"] for side in (old, new)}
        clocks.append("held_stream" if methods == {"held_stream"} else "kernel_sum")
    return clocks
