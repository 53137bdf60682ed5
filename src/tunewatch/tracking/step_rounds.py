"""Give a case with a `Step` its verdicts. It is counted first, and timed only if it can differ."""

from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis import footprints
from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.energy import judge_energy, needs_second_reading
from tunewatch.analysis.rounds import Round, judge_rounds, needs_another_round
from tunewatch.core.change import UNCONFIRMED, Change, Verdict
from tunewatch.core.metric import METRICS, NOT_TIMED, NUMERICS, VARYING
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import TRANSIENT, Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.counting import Count
from tunewatch.runners.order import either_order
from tunewatch.runners.target import Target
from tunewatch.stacks.contents import first_differing_file
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.ledger import Judged, versions_of
from tunewatch.tracking.numerics import identical_numerics, numerics_of_step
from tunewatch.tracking.pairing import Paired, clocks_for

_MOST_ROUNDS = 4


class StepRounds:
    """One case on two targets: its `counts`, and then as many full measurements as it needs."""

    def __init__(
        self,
        targets: Sequence[Target],
        entry: Entry,
        counts: Sequence[Count],
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self.entry, self.rounds = entry, list[Round]()
        self._records: Sequence[Record] = ()
        self._targets, self._counts, self._limits, self._metrics = targets, counts, limits, metrics
        self._surveys = [count.survey for count in counts]
        old, new = (survey.footprint for survey in self._surveys)
        self._difference = footprints.first_difference(old, new, first_differing_file)
        self._work_ratio = footprints.work_ratio(old, new)
        self._numerics = identical_numerics(entry, self._surveys) if self._wants(NUMERICS) else None
        self._has_judged_numerics = self._numerics is not None

    @property
    def is_settled(self) -> bool:
        """Whether the counts are all that this case needs."""
        return not (self._needs_round() or self._needs_numerics() or self.clocks())

    @property
    def urgency(self) -> tuple[bool, float]:
        """A key for sorting, which puts first the cases whose counts and work differ the most."""
        return not (
            needs_another_round(self._counted()) or self._needs_numerics()
        ), -self._work_ratio

    @property
    def has_equal_work(self) -> bool:
        return self._work_ratio <= 1 + footprints.NOTABLE_SHARE and not self._limits.time_all

    @property
    def why_measured(self) -> str:
        differing = (row.metric for row in self._counted() if row.reason == UNCONFIRMED)
        if any(count.outcome.status is not Status.OK for count in self._counts):
            return "it did not run when it was counted"
        if metric := next(differing, NUMERICS if self._needs_numerics() else None):
            return f"its {metric} may differ"
        return self._difference or "every case is to be timed"

    def add_round(self, records: Sequence[Record]) -> None:
        """Take each side's record of a full measurement, if there are any."""
        if records:
            self.rounds.append([record.outcome for record in records])
            self._records = self._records or records

    def measure(self) -> None:
        """Confirm what the counts show, and judge the numerics. Only the times are then left."""
        self._measure_rounds()
        if self._needs_numerics():
            check_deadline(self._limits.deadline)
            self._numerics = numerics_of_step(self._targets, self.entry, self._surveys)
            self._has_judged_numerics = True
            self._measure_rounds()

    def clocks(self) -> list[str]:
        """List the clocks that must time the case in pairs."""
        if not (self.rounds and self._can_differ()) or self._is_broken():
            return []
        return clocks_for(self.rounds[-1][0], self.rounds[-1][1], self._metrics)

    def records(self) -> Sequence[Record]:
        """Return each side's first record. If no round has made one, the counts are stored."""
        self._records = self._records or [
            target.keep(self.entry, count.started, _without_first_call(count.outcome))
            for target, count in zip(self._targets, self._counts, strict=True)
        ]
        return self._records

    def judged(self, paired: Paired | None = None) -> Judged:
        """Return all that is known so far."""
        paired, rows = paired or Paired(), {row.metric: row for row in self._counted()}
        if all(outcome.status is Status.OK for outcome in self._outcomes()[-1]):
            rows |= {row.metric: row for row in self._times(rows, paired)}
            if "energy" in rows and "time" in rows:
                threshold = self._limits.thresholds.of("energy")
                rows["energy"] = judge_energy(rows["energy"], rows["time"], self.rounds, threshold)
        changes = [*rows.values(), *filter(None, [self._numerics])]
        if self._needs_numerics():
            changes.append(Change(self.entry.case, NUMERICS, Verdict.INCONCLUSIVE))
        packages = [name for survey in self._surveys for name in survey.packages]
        return Judged(changes, packages, versions_of(self._outcomes()), paired.turns, paired.rate)

    def _wants(self, metric: str) -> bool:
        return self._metrics is None or metric in self._metrics

    def _outcomes(self) -> list[Round]:
        """List the rounds to judge. Counting shared the machine, so a real round wins over it."""
        counted = [count.outcome for count in self._counts]
        if not self.rounds:
            return [counted]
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
        rows = judge_rounds(self.entry.case, self._outcomes(), self._limits.thresholds)
        is_status = rows[0].verdict is Verdict.BROKEN or not all(
            outcome.status is Status.OK for outcome in self._outcomes()[-1]
        )
        return [row for row in rows if is_status or self._wants(row.metric)]

    def _is_broken(self) -> bool:
        return any(row.verdict is Verdict.BROKEN for row in self._counted())

    def _untimed(self) -> list[str]:
        """List the wanted metrics that counting leaves out."""
        old, new = (count.outcome for count in self._counts)
        left_out = [name for name, why in (old.absent | new.absent).items() if why == NOT_TIMED]
        own = [name for name, each in new.metrics.items() if is_timed(name, each.unit)]
        return [name for name in [*left_out, *own] if self._wants(name)]

    def _can_differ(self) -> bool:
        rows = [*self._counted(), *filter(None, [self._numerics])]
        # These are no part of a warm call.
        rows = [row for row in rows if row.metric not in ("first_call_time", "host_memory")]
        has_moved = any(row.verdict.is_change or row.reason == UNCONFIRMED for row in rows)
        return bool(self._limits.time_all or self._difference or has_moved)

    def _needs_round(self) -> bool:
        if len(self.rounds) >= _MOST_ROUNDS:
            return False
        if self.rounds:
            wants_power = self._wants("energy") and needs_second_reading(self.rounds)
            return wants_power or needs_another_round(self._counted())
        # The two sides, or other cases, may have been in each other's way.
        has_failed = any(count.outcome.status in TRANSIENT for count in self._counts)
        is_to_be_timed = bool(self._untimed()) and self._can_differ()
        return has_failed or is_to_be_timed or needs_another_round(self._counted())

    def _needs_numerics(self) -> bool:
        last = self._outcomes()[-1]
        ran = all(outcome.status is Status.OK for outcome in last)
        has_result = ran and any(outcome.has_result for outcome in last)
        return has_result and self._wants(NUMERICS) and not self._has_judged_numerics

    def _measure_rounds(self) -> None:
        while self._needs_round():
            check_deadline(self._limits.deadline)
            records = {side: self._measure(self._targets[side]) for side in either_order()}
            self.add_round([records[0], records[1]])

    def _measure(self, target: Target) -> Record:
        if not self.rounds and (earlier := target.earlier_record(self.entry)):
            return earlier
        return target.measure(self.entry, target.run.effort, target.run.timeout(self.entry))[0]

    def _times(self, counted: dict[str, Change], paired: Paired) -> list[Change]:
        """Return the rows of the times: from the pairs, or else from the footprints."""
        case, (old, new) = self.entry.case, (survey.footprint for survey in self._surveys)
        rows = {
            name: counted.get(name)
            or Change(case, name, Verdict.INCONCLUSIVE, METRICS.get(name, METRICS["time"]).unit)
            for name in self._untimed()
            if name in counted or not self.rounds
        }
        if not self._can_differ():
            basis = footprints.basis_of(new)
            return [
                Change(case, name, Verdict.SAME, row.unit, reason=basis)
                for name, row in rows.items()
            ]
        rows |= {row.metric: row for row in paired.changes}
        if (row := rows.get("time")) and row.verdict.is_change:
            calls = footprints.explain_calls(old, new, slower=row.verdict is Verdict.REGRESSED)
            rows["time"] = replace(row, reason=row.reason or calls)
        if failure := paired.failure:
            reason = f"{failure.status} while taking turns: {failure.reason}"
            timed = {**counted, **rows}.values()
            verdict = Verdict.BROKEN if paired.new_side_breaks else Verdict.INCONCLUSIVE
            return [
                Change(case, row.metric, verdict, row.unit, row.old, row.new, reason=reason)
                if row.verdict is Verdict.INCONCLUSIVE
                else row
                for row in timed
                if is_timed(row.metric, row.unit)
            ]
        return list(rows.values())


def _without_first_call(outcome: Outcome) -> Outcome:
    """Drop the first call's time, which had the compilers' caches and not the machine to itself."""
    if "first_call_time" not in outcome.metrics:
        return outcome
    metrics = {name: each for name, each in outcome.metrics.items() if name != "first_call_time"}
    return replace(outcome, metrics=metrics, absent=outcome.absent | {"first_call_time": NOT_TIMED})
