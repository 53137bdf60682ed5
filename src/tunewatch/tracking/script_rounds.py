"""Give a script its verdicts. Each further round runs both sides, and serves every open one."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis.counts import judge_outcomes
from tunewatch.analysis.numerics.equal_starts import with_equal_starts
from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.analysis.timings import PAIRS_FOR_CHANGE, Pair, judge_script_timings
from tunewatch.core.case import Case
from tunewatch.core.change import NOT_REPEATED, Change, Verdict
from tunewatch.core.launch import Draws
from tunewatch.core.metric import NUMERICS, OF_SCRIPT
from tunewatch.core.record import Outcome, Record
from tunewatch.runners.script.measuring import rerun_script
from tunewatch.runners.script.turns import RETRIED_ALONE, steps_of
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.pairing import Judge, Paired

_CLOCKS = ("time", "device_time")
# Without a budget, no round begins that would end after this many of the script's own runs, or
# after these seconds if that is later. The seconds apply only on a CPU, whose times are noisier.
_OWN_RUNS, _LEAST_SECONDS = 3.5, 45.0
_PAIRS_APART = 4
_NOT_IN_TURNS = f"the sides could not take turns, so a change needs {_PAIRS_APART} pairs"


class ScriptRounds:
    """The rounds of one script on two targets, beginning with the `records` of the first."""

    def __init__(
        self,
        targets: Sequence[Target],
        entry: Entry,
        records: Sequence[Record],
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self._targets, self._entry, self._limits, self._metrics = targets, entry, limits, metrics
        self._rounds = [[record.outcome for record in records]]
        self._timings: dict[tuple[Case, str], list[Pair]] = defaultdict(list)
        self._round_seconds = max(record.duration for record in records)
        self._deadline = time.monotonic() + self._seconds_left()
        self._took_turns = True
        is_one_round = records[0].started == records[1].started
        if is_one_round:
            self._note_times(self._rounds[0])
        self._broke_twice = is_one_round and records[1].outcome.status in RETRIED_ALONE

    def judge(self, judge_times: Judge = judge_script_timings) -> Paired:
        numerics = None
        if self._wants(NUMERICS) and all(outcome.observation for outcome in self._rounds[0]):
            numerics = judge_numerics(self._entry.case, self._rounds[0], self._run_again)
            numerics = numerics and with_equal_starts(numerics, self._rounds[0], self._run_again)
        if self._needs_confirming():
            self._run_again()
        while self._has_open_time(times := self._times(judge_times)) and self._may_go_on(times):
            self._run_again()
        self._targets[0].run.standby.close()
        rows = {row.metric: row for row in self._counts()}
        if not any(outcome.status.broken for outcome in self._rounds[0]):
            rows |= {row.metric: row for row in times}
        return Paired([*rows.values(), *filter(None, [numerics])], self._timings, {})

    def _wants(self, metric: str) -> bool:
        return self._metrics is None or metric in self._metrics

    def _seconds_left(self) -> float:
        if math.isfinite(self._limits.seconds):
            return self._limits.seconds
        metrics = self._rounds[0][0].metrics
        own = sum(
            metrics[name].value for name in ("startup_time", "first_call_time") if name in metrics
        )
        if "time" in metrics:
            own += metrics["time"].value * (steps_of(self._rounds[0][0]) - 1)
        least = 0 if self._targets[0].run.device.gpu else _LEAST_SECONDS
        return max(_OWN_RUNS * own, least) - self._round_seconds

    def _may_go_on(self, times: list[Change]) -> bool:
        has_failed = any(outcome.status.broken for outcome in self._rounds[-1])
        if has_failed or len(self._rounds) >= self._limits.max_pairs:
            return False
        if time.monotonic() + self._round_seconds <= self._deadline:
            return True
        # Time is never left unpaired, and what looks like a change gets the pairs that it needs.
        return (not times and len(self._rounds) < 3) or any(map(self._is_promising, times))

    def _is_promising(self, row: Change) -> bool:
        threshold = self._limits.thresholds.in_pairs(row.metric)
        if row.verdict is not Verdict.INCONCLUSIVE or not (row.ratio and row.interval):
            return False
        is_clear = not row.interval[0] <= 1 <= row.interval[1] and math.isinf(self._limits.seconds)
        most = PAIRS_FOR_CHANGE if is_clear else 2
        return abs(row.ratio - 1) > threshold and len(self._rounds) < most

    def _times(self, judge_times: Judge) -> list[Change]:
        """Judge the times. Sides that ran one after the other may have met different loads."""
        return [
            replace(row, verdict=Verdict.INCONCLUSIVE, reason=_NOT_IN_TURNS)
            if row.verdict.is_change and not self._took_turns and row.pairs < _PAIRS_APART
            else row
            for row in judge_times(self._timings, self._limits.thresholds)
        ]

    def _run_again(self, nudge: float = 0.0, redrawn: Draws | None = None) -> list[Outcome]:
        run, first = self._targets[0].run, self._rounds[0]
        counts = self._needs_confirming(counted_only=True)
        traces = counts or "device_time" in first[0].metrics
        purpose = "to confirm" if self._needs_confirming() else "to time it"
        if nudge or redrawn:
            purpose = "for the noise floor" if nudge else "from equal starting values"
        run.progress.say(
            f"Run {len(self._rounds) + 1} of {self._entry.case} on both sides, {purpose}"
        )
        began, traced = time.monotonic(), [steps_of(outcome) if traces else 0 for outcome in first]
        self._rounds.append(
            rerun_script(self._targets, self._entry, nudge, redrawn, traced, counts)
        )
        self._round_seconds = time.monotonic() - began
        self._note_times(self._rounds[-1])
        return self._rounds[-1]

    def _note_times(self, outcomes: Sequence[Outcome]) -> None:
        """Pair the sides' times step by step, as equal steps have equal data."""
        for clock in filter(self._wants, _CLOCKS):
            if all(clock in outcome.metrics for outcome in [*outcomes, *self._rounds[0]]):
                old, new = (
                    dict(zip(found.details["steps"], found.samples, strict=True))
                    for found in (outcome.metrics[clock] for outcome in outcomes)
                )
                if turns := [(old[step], new[step]) for step in old if step in new]:
                    self._timings[self._entry.case, clock].append(turns)
                    self._took_turns &= all(
                        o.metrics[clock].details["took_turns"] for o in outcomes
                    )

    def _has_open_time(self, times: list[Change]) -> bool:
        first = self._rounds[0]
        decided = {row.metric for row in times if row.verdict is not Verdict.INCONCLUSIVE}
        timed = (clock for clock in _CLOCKS if all(clock in outcome.metrics for outcome in first))
        return any(self._wants(clock) and clock not in decided for clock in timed)

    def _needs_confirming(self, counted_only: bool = False) -> bool:
        """Say whether a status or a count differs, and has been measured only once."""
        return not self._broke_twice and any(
            row.verdict.is_change and len(self._readings(row.metric)) < 2
            for row in self._judged(self._rounds[0])
            if not (counted_only and (row.metric in OF_SCRIPT or row.verdict is Verdict.BROKEN))
            and not (row.verdict is Verdict.BROKEN and len(self._rounds) > 1)
        )

    def _readings(self, metric: str) -> list[list[Outcome]]:
        return [pair for pair in self._rounds if all(metric in each.metrics for each in pair)]

    def _judged(self, outcomes: Sequence[Outcome]) -> list[Change]:
        rows = judge_outcomes(self._entry.case, outcomes[0], outcomes[1], self._limits.thresholds)
        return [row for row in rows if self._wants(row.metric) or row.verdict is Verdict.BROKEN]

    def _counts(self) -> list[Change]:
        """Judge all but the times. A change must show in a second round too."""
        rows = self._judged([self._at_its_best(side) for side in range(2)])
        later = [row for pair in self._rounds[1:] for row in self._judged(pair)]
        again = {(row.metric, row.verdict) for row in later}
        for metric in OF_SCRIPT:
            # These vary with the host's load, so every round must agree.
            verdicts = {
                row.verdict
                for row in [*self._judged(self._rounds[0]), *later]
                if row.metric == metric
            }
            if len(verdicts - {Verdict.INCONCLUSIVE}) > 1:
                again -= {(metric, verdict) for verdict in verdicts}
        if self._broke_twice or any(row.verdict is Verdict.BROKEN for row in later):
            again |= {(row.metric, Verdict.BROKEN) for row in rows}
        return [
            row.left_open(NOT_REPEATED)
            if row.verdict.is_change and (row.metric, row.verdict) not in again
            else row
            for row in rows
        ]

    def _at_its_best(self, side: int) -> Outcome:
        """Return a side's first outcome, with the least of each metric that varies between runs."""
        first = self._rounds[0][side]
        best = {
            name: min(
                (pair[side].metrics[name] for pair in self._rounds if name in pair[side].metrics),
                key=lambda measurement: measurement.value,
            )
            for name in OF_SCRIPT
            if name in first.metrics
        }
        return replace(first, metrics=first.metrics | best)
