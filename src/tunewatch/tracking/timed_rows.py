"""Make a step's rows for its times and its energy, which counting leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunewatch.analysis import footprints
from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.energy import judge_energy, judge_energy_by_times
from tunewatch.analysis.rounds import Round, judge_rounds
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.footprint import Survey
from tunewatch.core.metric import METRICS
from tunewatch.runners.own_times import lacks_power
from tunewatch.tracking.paired import Paired


@dataclass(frozen=True)
class TimedRows:
    """What a case's pairs and rounds have found of its `untimed` metrics."""

    case: Case
    untimed: Sequence[str]
    paired: Paired
    rounds: Sequence[Round]
    thresholds: Thresholds

    def of_times(
        self, counted: dict[str, Change], surveys: Sequence[Survey], basis: str | None
    ) -> list[Change]:
        """Return the rows of the times: from the pairs, or `same` on this `basis`."""
        case, (old, new) = self.case, (survey.footprint for survey in surveys)
        if (paired := self.paired).clocked:
            clocked = judge_rounds(case, [paired.clocked], self.thresholds)
            counted = {row.metric: row for row in clocked if row.metric != "status"} | counted
        rows = {
            name: counted.get(name)
            or Change(case, name, Verdict.INCONCLUSIVE, METRICS.get(name, METRICS["time"]).unit)
            for name in self.untimed
            if name in counted or not (self.rounds or paired.clocked)
        }
        if basis is not None:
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

    def of_energy(self, rows: dict[str, Change]) -> Change | None:
        threshold, paired = self.thresholds.of("energy"), self.paired
        if "energy" in rows:
            readings = [*paired.power_readings, *self.rounds]
            return judge_energy(rows["energy"], rows["time"], readings, threshold)
        if "energy" in self.untimed and lacks_power(paired.clocked):
            return judge_energy_by_times(rows["time"], rows.get("device_time"), threshold)
        return None
