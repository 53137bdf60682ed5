"""Give a script its verdicts. Each further round runs both sides, and serves every open one."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis.numerics.equal_starts import with_equal_starts
from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.analysis.rounds import judge_rounds, needs_another_round
from tunewatch.analysis.timings import PAIRS_FOR_CHANGE, Pair, judge_script_timings
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.launch import Draws
from tunewatch.core.metric import NUMERICS, VARYING
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import TRANSIENT, Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.script.measuring import rerun_script
from tunewatch.runners.script.turns import steps_of
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.ledger import Judged, versions_of
from tunewatch.tracking.pairing import Judge

_CLOCKS = ("time", "device_time")
# Without a budget, no round begins that would end after this many of the script's own runs, or
# after these seconds if that is later. The seconds apply only on a CPU, whose times are noisier.
_OWN_RUNS, _LEAST_SECONDS = 3.5, 45.0
_PAIRS_APART = 4
_NOT_IN_TURNS = f"the sides could not take turns, so a change needs {_PAIRS_APART} pairs"


class ScriptRounds:
    """The rounds of one script on two targets, beginning with the `records` of the first.

    `seconds` is its share of the budget, which includes the first round.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        entry: Entry,
        records: Sequence[Record],
        limits: Limits,
        metrics: Metrics,
        seconds: float = math.inf,
    ) -> None:
        self._targets, self._entry, self._limits, self._metrics = targets, entry, limits, metrics
        self._rounds = [[record.outcome for record in records]]
        self._timings: dict[tuple[Case, str], list[Pair]] = defaultdict(list)
        self._round_seconds = max(record.duration for record in records)
        self._has_budget = math.isfinite(seconds)
        allowed = seconds if self._has_budget else self._usual_seconds()
        self._deadline = time.monotonic() + allowed - self._round_seconds
        self._judge_times: Judge = judge_script_timings
        self._numerics: Change | None = None
        self.is_final = False
        self._took_turns = True
        is_one_round = records[0].started == records[1].started
        if is_one_round:
            self._note_times(self._rounds[0])
        self._broke_twice = is_one_round and records[1].outcome.status in TRANSIENT

    def judge(self, judge_times: Judge = judge_script_timings) -> Judged:
        """Take as many rounds as the verdicts need."""
        self._judge_times, first = judge_times, self._rounds[0]
        if self._wants(NUMERICS) and all(outcome.observation for outcome in first):
            self._numerics = Change(self._entry.case, NUMERICS, Verdict.INCONCLUSIVE)
            found = judge_numerics(self._entry.case, first, self._run_again)
            self._numerics = found and with_equal_starts(found, first, self._run_again)
        if self._needs_confirming():
            self._run_again()
        while self._has_open_time(times := self._times()) and self._may_go_on(times):
            self._run_again()
        self._targets[0].run.standby.close()
        self.is_final = True
        return self.judged()

    def judged(self) -> Judged:
        """Return all that is known so far."""
        first, rows = self._rounds[0], {row.metric: row for row in self._counts()}
        if not any(outcome.status.broken for outcome in first):
            rows |= {row.metric: row for row in self._times()}
        return Judged(
            [*rows.values(), *filter(None, [self._numerics])],
            [name for outcome in first for name in (outcome.observation or {}).get("packages", ())],
            versions_of([first]),
            {clock: list(pairs) for (_, clock), pairs in self._timings.items()},
            self._limits.thresholds.false_discovery_rate,
            [outcome.last_lines for outcome in first],
        )

    def _wants(self, metric: str) -> bool:
        return self._metrics is None or metric in self._metrics

    def _usual_seconds(self) -> float:
        metrics = self._rounds[0][0].metrics
        own = sum(
            metrics[name].value for name in ("startup_time", "first_call_time") if name in metrics
        )
        if "time" in metrics:
            own += metrics["time"].value * (steps_of(self._rounds[0][0]) - 1)
        least = 0 if self._targets[0].run.device.gpu else _LEAST_SECONDS
        return max(_OWN_RUNS * own, least)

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
        is_clear = not row.interval[0] <= 1 <= row.interval[1] and not self._has_budget
        most = PAIRS_FOR_CHANGE if is_clear else 2
        return abs(row.ratio - 1) > threshold and len(self._rounds) < most

    def _times(self) -> list[Change]:
        """Judge the times. Sides that ran one after the other may have met different loads."""
        return [
            replace(row, verdict=Verdict.INCONCLUSIVE, reason=_NOT_IN_TURNS)
            if row.verdict.is_change and not self._took_turns and row.pairs < _PAIRS_APART
            else row
            for row in self._judge_times(self._timings, self._limits.thresholds)
        ]

    def _run_again(self, nudge: float = 0.0, redrawn: Draws | None = None) -> list[Outcome]:
        check_deadline(self._limits.deadline)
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
        if any(outcome.status.broken for outcome in self._rounds[-1]):
            return (
                len(self._rounds) == 1 and not counted_only and needs_another_round(self._counts())
            )
        rows = [row for row in self._counts() if not (counted_only and row.metric in VARYING)]
        return needs_another_round(rows)

    def _counts(self) -> list[Change]:
        """Judge all but the times. A later round that fails says nothing, as it may be nudged."""
        first, *later = self._rounds
        if all(outcome.status is Status.OK for outcome in first):
            later = [each for each in later if all(side.status is Status.OK for side in each)]
        rounds = [first, *later, *([first] if self._broke_twice else [])]
        rows = judge_rounds(self._entry.case, rounds, self._limits.thresholds, agreeing=2)
        return [row for row in rows if self._wants(row.metric) or first[1].status.broken]
