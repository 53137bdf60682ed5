"""Give a case with a `Step` its verdicts. It is counted first, and timed only if it can differ."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis import footprints
from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.energy import judge_energy
from tunewatch.analysis.rounds import AGREEING_ROUNDS, Round, judge_rounds, needs_another_round
from tunewatch.core.change import Basis, Change, Verdict
from tunewatch.core.metric import BUILT_IN_PAIR, NOT_TIMED, NUMERICS, VARYING
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.counting import Count, counting_task, counts_of, growth_task
from tunewatch.runners.lanes import Done, Task
from tunewatch.runners.target import Target
from tunewatch.runners.turns import either_order
from tunewatch.stacks.contents import first_differing_file
from tunewatch.suite.selection import Entry
from tunewatch.tracking import timed_rows
from tunewatch.tracking.findings import Metrics
from tunewatch.tracking.ledger import Judged, versions_of
from tunewatch.tracking.numerics import StepNumerics
from tunewatch.tracking.timing.goals import VerdictGoal, after_failure
from tunewatch.tracking.timing.scheduler import Pair, Timing
from tunewatch.tracking.timing.steps import (
    TimedStep,
    has_one_stream,
    memory_of_pair,
    step_of_outcomes,
)

# This metric varies, but other jobs do not disturb it. So it is confirmed by counting it again.
_GROWTH = "memory_growth"
# A change in growth must show in this many counts.
_AGREEING_COUNTS = 5
# If the counts disagree, up to this many are taken, as the sides' best readings may yet agree.
_MOST_COUNTS = 9
_MOST_ROUNDS = 4
# Calls of very different lengths must show in this many counts, as a busy GPU can cause two.
_COUNTS_OF_FAR_APART = 3


class StepRounds:
    """One case on two targets, and as many measurements of it as its verdicts need.

    A count takes every metric but the times, while other jobs run. A round measures each side with
    the machine to itself. The times come from pairs, in which both sides take turns.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        entry: Entry,
        counts: Sequence[Count],
        goal: VerdictGoal,
        metrics: Metrics,
    ) -> None:
        self.entry, self.rounds, self.timing = entry, list[Round](), Timing()
        self._records: Sequence[Record] = ()
        self._targets, self._counts, self._metrics = targets, counts, metrics
        self._goal, self._limits = goal, goal.limits
        self._recounted: list[Round] = []
        self._step = TimedStep(())
        self._surveys = [count.survey for count in counts]
        old, new = (survey.footprint for survey in self._surveys)
        self._difference = footprints.first_difference(old, new, first_differing_file)
        self._are_far_apart = self._difference is None and footprints.are_far_apart(old, new)
        self._work_ratio = footprints.work_ratio(old, new)
        self._numerics = StepNumerics(entry, self._surveys if self._wants(NUMERICS) else ())

    @property
    def is_settled(self) -> bool:
        """Whether the measurements so far are all that this case needs."""
        return not (
            self._needs_recount or self.needs_round or self._needs_numerics or self._to_time
        )

    @property
    def urgency(self) -> tuple[bool, float]:
        """A key for sorting, which puts first the cases whose counts and work differ the most."""
        return not (needs_another_round(self._counted()) or self._needs_numerics), -self._work_ratio

    @property
    def _needs_recount(self) -> bool:
        """Whether another count may confirm a difference, or put it down to chance."""
        has_run = all(count.outcome.status is Status.OK for count in self._counts)
        if self.rounds or not has_run:
            return False
        if self._recounted:
            is_enough = 1 + len(self._recounted) >= _MOST_COUNTS or self._has_failed()
            return (self._doubted() == {_GROWTH} or self._may_be_far_apart()) and not is_enough
        return self._may_be_far_apart() or needs_another_round(self._counted())

    @property
    def _recounts_only_growth(self) -> bool:
        return self._doubted() == {_GROWTH} and not self._may_be_far_apart()

    @property
    def needs_round(self) -> bool:
        """Whether each side must be measured with the machine to itself."""
        if len(self.rounds) >= _MOST_ROUNDS:
            return False
        if self.rounds:
            return needs_another_round(self._counted())
        is_in_doubt = bool(self._doubted() - {_GROWTH})
        lacks_clocks = self._can_differ() and not self._counts_show_clocks()
        return self._has_failed() or is_in_doubt or lacks_clocks

    @property
    def _needs_numerics(self) -> bool:
        last = self._outcomes()[-1]
        ran = all(outcome.status is Status.OK for outcome in last)
        has_result = ran and any(outcome.has_result for outcome in last)
        return has_result and self._wants(NUMERICS) and not self._numerics.is_judged

    @property
    def _to_time(self) -> TimedStep | None:
        """What the case's pairs must time, if anything."""
        last = self._outcomes()[-1]
        if not (self._can_differ() and all(outcome.status is Status.OK for outcome in last)):
            return None
        step = TimedStep([name for name in self._untimed() if name != "energy"])
        if self.rounds:
            wanted = [name for name in last[1].metrics if self._wants_pairs_for(name)]
            step = step_of_outcomes(last[0], last[1], wanted)
        step.memory = memory_of_pair(self._counts)
        step.autotunes = any(survey.autotunes for survey in self._surveys)
        step.has_one_stream = has_one_stream(self._counts)
        step.is_unrecorded = not (self.rounds or self.entry.is_unasked)
        return step if step.metrics else None

    @property
    def why_measured(self) -> str:
        differing = (row.metric for row in self._counted() if row.basis is Basis.UNCONFIRMED)
        if any(count.outcome.status is not Status.OK for count in self._counts):
            return "it did not run when it was counted"
        if metric := next(differing, NUMERICS if self._needs_numerics else None):
            return f"its {metric} may differ"
        if self._are_far_apart:
            return "its calls took very different times"
        return self._difference or "every case is to be timed"

    def add_round(self, records: Sequence[Record]) -> None:
        """Take each side's record of a full measurement, if there are any."""
        if records:
            self.rounds.append([record.outcome for record in records])
            self._records = self._records or records

    def next_task(self) -> Task | None:
        """Return the case's next count or check of numerics, unless a round has to come first."""
        if self._needs_recount:
            if self._recounts_only_growth:
                return growth_task(self.entry)
            return counting_task(self._targets, self.entry)
        return self._numerics.next_task() if self._needs_numerics and not self.needs_round else None

    def add_task(self, sides: Sequence[Done]) -> None:
        """Take both sides' results of the task from `next_task`."""
        if self._needs_recount:
            self._add_recount(counts_of(sides))
        else:
            self._numerics.add(sides)

    def _add_recount(self, counts: Sequence[Count]) -> None:
        if self._recounts_only_growth:
            self._recounted.append([*map(_with_new_growth, self._counts, counts)])
            return
        self._recounted.append([count.outcome for count in counts])
        self._are_far_apart &= footprints.are_far_apart(*(c.survey.footprint for c in counts))

    def measure_rounds(self) -> None:
        while self.needs_round:
            self._measure_round()

    def begin_timing(self, earlier_pairs: Sequence[Pair]) -> TimedStep:
        """Return what the sampler is to time. The pairs of an earlier attempt count too."""
        self._step = self._to_time or self._step
        self._step.earlier_pairs = len(earlier_pairs)
        self.timing = Timing([*earlier_pairs], self._limits.is_settled_by(self._numerics.found))
        return self._step

    def records(self) -> Sequence[Record]:
        """Return each side's first record. If no round has made one, the counts are stored."""
        clocked: Sequence[Outcome | None] = (
            self._step.own_times[0] if self._step.own_times else (None, None)
        )
        self._records = self._records or [
            target.keep(self.entry, count.started, _for_record(count.outcome, own))
            for target, count, own in zip(self._targets, self._counts, clocked, strict=True)
        ]
        return self._records

    def judged(self) -> Judged:
        """Return all that is known so far."""
        rows = {row.metric: row for row in self._counted()}
        if all(outcome.status is Status.OK for outcome in self._outcomes()[-1]):
            rows = self._with_times(rows)
        changes = [*rows.values(), *filter(None, [self._numerics.found])]
        if self._needs_numerics:
            changes.append(Change(self.entry.case, NUMERICS, Verdict.INCONCLUSIVE))
        packages = [name for survey in self._surveys for name in survey.packages]
        versions = versions_of(self._outcomes())
        rate = self._goal.thresholds_for(self.timing).false_alarm_rate
        return Judged(changes, packages, versions, self.timing, rate)

    def _with_times(self, counted: dict[str, Change]) -> dict[str, Change]:
        """Add the rows of the times and the energy: from the pairs, or `same` without a clock."""
        case, thresholds = self.entry.case, self._limits.thresholds
        rows = {} if self.rounds else timed_rows.open_rows(case, self._untimed())
        if self._step.own_times:
            # A clock that gave nothing on either side has no row.
            clocked = judge_rounds(case, self._step.own_times[:1], thresholds)
            rows = {row.metric: row for row in clocked if row.metric in rows}
        rows = (
            counted | rows | {row.metric: row for row in self._goal.rows(self.entry, self.timing)}
        )
        for name, row in [item for item in rows.items() if timed_rows.needs_pairs(item[1])]:
            if not self._wants_pairs_for(name):
                del rows[name]
            elif not self._can_differ():
                rows[name] = timed_rows.as_untouched(row, self._surveys)
            elif name != "energy":
                rows[name] = timed_rows.with_python_calls(
                    after_failure(row, self.timing), self._surveys
                )
        if {"energy", "time"} <= rows.keys():
            readings, threshold = [*self._step.own_times, *self.rounds], thresholds.of("energy")
            rows["energy"] = judge_energy(rows["energy"], rows["time"], readings, threshold)
        return rows

    def _wants(self, metric: str) -> bool:
        return self._metrics is None or metric in self._metrics

    def _outcomes(self) -> list[Round]:
        """List the rounds to judge. Counting shared the machine, so a real round wins over it."""
        counted = [count.outcome for count in self._counts]
        if not self.rounds:
            return [counted, *self._recounted]
        if any(outcome.status.broken for outcome in counted) and all(
            outcome.status is Status.OK for outcome in self.rounds[0]
        ):
            return self.rounds
        exact = [
            replace(each, metrics={n: m for n, m in each.metrics.items() if n not in VARYING})
            for each in counted
        ]
        return [exact, *self.rounds]

    def _counted(self) -> list[Change]:
        # Only memory growth gets enough counts to agree. Other varying metrics need a round.
        agreeing = AGREEING_ROUNDS if self.rounds else _AGREEING_COUNTS
        rows = judge_rounds(self.entry.case, self._outcomes(), self._limits.thresholds, agreeing)
        is_status = rows[0].verdict is Verdict.BROKEN or not all(
            outcome.status is Status.OK for outcome in self._outcomes()[-1]
        )
        return [row for row in rows if is_status or self._wants(row.metric)]

    def _doubted(self) -> set[str]:
        return {row.metric for row in self._counted() if _is_in_doubt(row)}

    def _may_be_far_apart(self) -> bool:
        """Say whether only the calls' times differ, and another count may put that to chance."""
        return self._are_far_apart and 1 + len(self._recounted) < _COUNTS_OF_FAR_APART

    def _has_failed(self) -> bool:
        counted = [*(count.outcome for count in self._counts), *itertools.chain(*self._recounted)]
        return any(outcome.may_be_crowded_out for outcome in counted)

    def _counts_show_clocks(self) -> bool:
        """Say whether both sides have the same times, and a trace of the GPU if one needs it."""
        absent = [count.outcome.absent for count in self._counts]
        is_traced = not any("launches" in own for own in absent)
        return all(
            own.get(name) == absent[0].get(name) and (is_traced or name != "device_time")
            for name in self._untimed()
            for own in absent
        )

    def _untimed(self) -> list[str]:
        """List the wanted metrics that counting leaves out."""
        old, new = (count.outcome for count in self._counts)
        left_out = [name for name, why in (old.absent | new.absent).items() if why == NOT_TIMED]
        own = [name for name, each in new.metrics.items() if is_timed(name, each.unit)]
        return [name for name in [*left_out, *own] if self._wants_pairs_for(name)]

    def _wants_pairs_for(self, metric: str) -> bool:
        """Say whether to time a metric. A case that the user did not select is spared the GPU's."""
        is_spared = metric == "energy" or (metric == "device_time" and not self._must_be_timed())
        return self._wants(metric) and not (self.entry.is_unasked and is_spared)

    def _can_differ(self) -> bool:
        return self._must_be_timed() or self._difference is not None or self._are_far_apart

    def _must_be_timed(self) -> bool:
        """Say whether the case is to be timed even if both sides ran the same code."""
        rows = [*self._counted(), *filter(None, [self._numerics.found])]
        # These two metrics say nothing of the time of a call once it is warm.
        rows = [row for row in rows if row.metric not in ("first_call_time", "host_memory")]
        has_moved = any(row.verdict.is_change or row.basis is Basis.UNCONFIRMED for row in rows)
        return self._limits.time_all or has_moved

    def _measure_round(self) -> None:
        check_deadline(self._limits.deadline)
        records = {side: self._measure(self._targets[side]) for side in either_order()}
        self.add_round([records[0], records[1]])

    def _measure(self, target: Target) -> Record:
        if not self.rounds and (earlier := target.earlier_record(self.entry)):
            return earlier
        return target.measure(self.entry, target.run.effort, target.run.timeout(self.entry))[0]


def _is_in_doubt(row: Change) -> bool:
    return row.basis is Basis.UNCONFIRMED or (
        row.metric in VARYING and row.basis is Basis.NOT_REPEATED
    )


def _for_record(counted: Outcome, clocked: Outcome | None) -> Outcome:
    """Add the times of a pair. Drop the first call's, which did not have the machine to itself."""
    outcome = counted.with_metrics_of(clocked) if clocked else counted
    if "first_call_time" not in outcome.metrics:
        return outcome
    metrics = {name: each for name, each in outcome.metrics.items() if name != "first_call_time"}
    why = BUILT_IN_PAIR if clocked else NOT_TIMED
    return replace(outcome, metrics=metrics, absent=outcome.absent | {"first_call_time": why})


def _with_new_growth(first: Count, again: Count) -> Outcome:
    """Return the first outcome with the new growth as its only metric, or the recount's failure."""
    if again.outcome.status is not Status.OK:
        return again.outcome
    return replace(first.outcome, metrics={_GROWTH: again.outcome.metrics[_GROWTH]})
