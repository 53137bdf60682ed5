"""Report a new GPU driver. Drivers cannot take turns, so the accepted stack is measured anew."""

import statistics

from tunewatch.analysis.conclusions import is_alarm, only_explains
from tunewatch.analysis.counts import judge_outcomes
from tunewatch.core.change import Change, Verdict
from tunewatch.core.errors import count_of
from tunewatch.core.machine import Machine
from tunewatch.core.metric import VARYING
from tunewatch.core.record import Record
from tunewatch.core.units import relative
from tunewatch.history import History
from tunewatch.stacks.sides import Side
from tunewatch.suite.selection import Selection
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.night import Advice, Decision

DRIVER = "the driver"


def check_driver(
    executor: Executor, selection: Selection, limits: Limits, stack: Side, before: Machine
) -> Advice:
    """Set the stack's cases against their records from `before` the driver changed."""
    run, rows = executor.project.run, list[Change]()
    for record in executor.measure_sides([stack], selection)[0]:
        if earlier := _earlier_record(record, run.history, before):
            rows += judge_outcomes(record.case, earlier.outcome, record.outcome, limits.thresholds)
    exact = (row for row in rows if row.metric not in VARYING and not only_explains(row))
    alarms = [row for row in exact if is_alarm(row, limits.fail_on)]
    parts = [f"it changed from {before.driver} to {run.machine.driver}, and the decisions stand"]
    if alarms:
        first, cases = alarms[0], count_of(len({row.case for row in alarms}), "case")
        is_broken = first.verdict is Verdict.BROKEN
        what = f"is {first.reason}" if is_broken else f"has {first.metric} {relative(first.ratio)}"
        parts.append(f"{cases} fared worse than before, and {first.case} {what}")
    elif rows:
        parts.append(f"none of {count_of(len({row.case for row in rows}), 'case')} broke or grew")
    else:
        parts.append("there is no earlier record of this stack to compare with")
    if ratios := [row.ratio for row in rows if row.metric == "device_time" and row.ratio]:
        parts.append(
            f"the median device_time is {relative(statistics.median(ratios))}, measured apart"
        )
    return Advice(DRIVER, Decision.CURRENT, reason="; ".join(parts), announced=bool(alarms))


def _earlier_record(record: Record, history: History, machine: Machine) -> Record | None:
    def conditions(each: Record) -> object:
        code = each.source.commit, each.benchmark_version, each.method, each.variables
        return code, each.tier, each.options

    def has_same_packages(other: Record) -> bool:
        own = record.outcome.versions
        return all(own.get(name, each) == each for name, each in other.outcome.versions.items())

    alike = (
        e for e in history.newest_first(machine, record.case) if conditions(e) == conditions(record)
    )
    return next(filter(has_same_packages, alike), None)
