"""Give a script its verdicts. A round runs both sides once, and serves every open verdict."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunewatch.analysis.numerics.modules.check import has_failed_trial
from tunewatch.analysis.numerics.script import Choices, judge_script
from tunewatch.analysis.rounds import judge_rounds, needs_another_round, with_late_failures
from tunewatch.analysis.timings import LEAST_PAIRS
from tunewatch.core.change import Basis, Change, Verdict
from tunewatch.core.launch import Extent
from tunewatch.core.metric import NUMERICS, OF_ENDING, VARYING, Measurement, Turns
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import TRANSIENT, Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.script.measuring import measure_script, rerun_script, steps_of
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Metrics
from tunewatch.tracking.ledger import Judged, versions_of
from tunewatch.tracking.timing.goals import VerdictGoal, after_failure
from tunewatch.tracking.timing.scheduler import Pair, Request, Timing, failed_pair, time_one

_CLOCKS = ("time", "device_time")


def first_round(targets: Sequence[Target], entry: Entry, metrics: Metrics) -> list[Record]:
    """Measure a script on both sides. Meanwhile, the processes of later rounds do their imports."""
    targets[0].run.standby.expected_rounds = LEAST_PAIRS
    only_times = metrics is not None and {*metrics} <= {*_CLOCKS}
    return measure_script(targets, entry, Extent.TIMED if only_times else Extent.END)


class ScriptRounds:
    """The rounds of one script on two targets, beginning with the `records` of the first.

    It is also the timing scheduler's sampler: each round gives one pair of timings, whatever else
    the round was run for.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        entry: Entry,
        records: Sequence[Record],
        goal: VerdictGoal,
        metrics: Metrics,
    ) -> None:
        self._targets, self._entry, self._goal, self._metrics = targets, entry, goal, metrics
        first = with_late_failures([record.outcome for record in records])
        self._rounds, self._timing = [first], Timing()
        self._clocks = [
            clock
            for clock in filter(self._wants, _CLOCKS)
            if all(clock in side.metrics and side.status is Status.OK for side in first)
        ]
        self._numerics: Change | None = None
        self._runs, self.is_final = 1, False
        is_one_round = records[0].started == records[1].started
        self._pairs = [self._pair_of(first, records[0].duration)] if is_one_round else []
        self._broke_twice = is_one_round and records[1].outcome.status in TRANSIENT

    def judge(self) -> Judged:
        """Take as many rounds as the verdicts need."""
        first = self._rounds[0]
        if self._wants(NUMERICS) and all(outcome.observation for outcome in first):
            self._numerics = Change(self._entry.case, NUMERICS, Verdict.INCONCLUSIVE)
            found = judge_script(self._entry.case, first, self._run_again)
            self._numerics = self._goal.limits.on_draws(found)
        if self._needs_confirming():
            self._run_again()
        if self._clocks:
            # A round for the noise floor disturbs the weights, so its failure is not the script's.
            self._timing.pairs += (pair for pair in self._pairs if not pair.failure)
            self._timing.is_moot = self._goal.limits.is_settled_by(self._numerics)
            time_one(self, self._goal, self._entry, self._timing)
        self._targets[0].run.standby.close()
        self.is_final = True
        return self.judged()

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[Entry, Pair]]:
        for entry, metrics in requests:
            self._run_again(times_device=metrics is None or "device_time" in metrics)
            yield entry, self._pairs.pop()

    def judged(self) -> Judged:
        """Return all that is known so far."""
        first, rows = self._rounds[0], {row.metric: row for row in self._counts()}
        rows |= {
            clock: after_failure(rows[clock], self._timing) for clock in rows.keys() & self._clocks
        }
        rows |= {row.metric: row for row in self._goal.rows(self._entry, self._timing)}
        return Judged(
            [*rows.values(), *filter(None, [self._numerics])],
            [name for outcome in first for name in (outcome.observation or {}).get("packages", ())],
            versions_of([first]),
            self._timing,
            self._goal.thresholds_for(self._timing).false_alarm_rate,
            [outcome.last_lines if outcome.status.broken else [] for outcome in first],
            first[0].covered & first[1].covered if first[0].covered and first[1].covered else None,
            first[1].unreached or first[0].unreached,
            first[1].notes,
        )

    def _wants(self, metric: str) -> bool:
        return self._metrics is None or metric in self._metrics

    def _run_again(
        self,
        nudge: float = 0.0,
        *,
        extent: Extent | None = None,
        choices: Choices = ({}, {}),
        times_device: bool = True,
    ) -> list[Outcome]:
        check_deadline(self._goal.limits.deadline)
        # With equal draws the script does other work, whose costs are not the user's.
        is_equalised = bool(choices[0].get("equalised") or choices[0].get("sampled"))
        counts = self._needs_confirming(counted_only=True) and not is_equalised
        confirms = self._needs_confirming() and not is_equalised
        traces = counts or (times_device and "device_time" in self._clocks and not is_equalised)
        purpose = "to confirm" if confirms else "to confirm how it ends" if extent else "to time it"
        if nudge or choices[0]:
            purpose = "with equal draws" if is_equalised else "to try its modules"
            purpose = "for the noise floor" if nudge else purpose
        if extent is None and not is_equalised:
            extent = Extent.TIMED if "time" in self._clocks else Extent.WATCHED
            extent = Extent.END if self._needs_its_end() else extent
        self._runs += 1
        self._targets[0].run.progress.say(
            f"Round {self._runs}: running {self._entry.case.benchmark} on both sides, {purpose}"
        )
        began, is_tried = time.monotonic(), "trials" in choices[0]

        def run(together: bool) -> list[Outcome]:
            shared = {"with_operators": counts, "starts_together": together}
            plans = [
                {**own, **shared, "traced": steps_of(outcome) if traces else 0}
                for own, outcome in zip(choices, self._rounds[0], strict=True)
            ]
            return rerun_script(self._targets, self._entry, nudge, extent=extent, choices=plans)

        outcomes = run(together := not confirms and self._fit_on_gpu_together())
        # Two trials of the modules at once may lack memory, where one at a time would not.
        if together and is_tried and any(map(has_failed_trial, outcomes)):
            outcomes = run(together=False)
        if not is_equalised:
            costs = [*map(_without_first_step, outcomes)] if is_tried else outcomes
            self._rounds.append(with_late_failures(costs))
            self._pairs.append(self._pair_of(outcomes, time.monotonic() - began))
        return outcomes

    def _fit_on_gpu_together(self) -> bool:
        """Say whether both models fitted on the GPU in the first round. On a CPU, say no."""
        times = (side.metrics.get("device_time") for side in self._rounds[0])
        return all(each and each.details["took_turns"] for each in times)

    def _pair_of(self, outcomes: Sequence[Outcome], seconds: float) -> Pair:
        """Pair the sides' times step by step, as equal steps have equal data."""
        if failed := failed_pair(outcomes):
            return failed
        turns, crowded = dict[str, Turns](), False
        for clock in (c for c in self._clocks if all(c in side.metrics for side in outcomes)):
            times = [side.metrics[clock] for side in outcomes]
            old, new = map(_fair_steps, times)
            turns[clock] = [(old[step], new[step]) for step in old if step in new]
            crowded |= any(own.details.get("crowded") for own in times)
        return Pair(turns, seconds, len(turns.get("time", ())), crowded)

    def _needs_confirming(self, counted_only: bool = False) -> bool:
        """Say whether a status or a count differs, and has been measured only once."""
        if any(outcome.status.broken for outcome in self._rounds[-1]):
            return (
                len(self._rounds) == 1 and not counted_only and needs_another_round(self._counts())
            )
        rows = [row for row in self._counts() if not (counted_only and row.metric in VARYING)]
        return needs_another_round(rows)

    def _needs_its_end(self) -> bool:
        """Say whether what is to be confirmed shows only after the watched steps."""
        has_failed = any(side.status.broken for side in self._rounds[0])
        unconfirmed = (row for row in self._counts() if row.basis is Basis.UNCONFIRMED)
        return any(has_failed or row.metric in OF_ENDING for row in unconfirmed)

    def _counts(self) -> list[Change]:
        """Judge all but the times. A later failure is ignored, as that run may be disturbed."""
        first, *later = self._rounds
        if all(outcome.status is Status.OK for outcome in first):
            later = [each for each in later if all(side.status is Status.OK for side in each)]
        rounds = [first, *later, *([first] if self._broke_twice else [])]
        rows = judge_rounds(self._entry.case, rounds, self._goal.limits.thresholds, agreeing=2)
        return [row for row in rows if self._wants(row.metric) or first[1].status.broken]


def _without_first_step(outcome: Outcome) -> Outcome:
    """Drop the two costs that a check of the modules, before the first step, distorts."""
    spoilt = ("host_memory", "first_call_time")
    return replace(outcome, metrics={n: m for n, m in outcome.metrics.items() if n not in spoilt})


def _fair_steps(time: Measurement) -> dict[int, float]:
    """Return the seconds of each step, but for those that were taken on crowded cores."""
    steps = [*zip(time.details["steps"], time.samples, strict=True)]
    return dict(steps[time.details.get("unfair_steps", 0) :])
