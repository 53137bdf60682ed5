"""Compare two sides. Every verdict of every command is confirmed here."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from tunewatch.analysis.counts import is_timed, judge_outcomes
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import Timings
from tunewatch.core.change import NOT_REPEATED, Change, Verdict
from tunewatch.core.record import Outcome, Record
from tunewatch.history import Journal
from tunewatch.runners.batch import Batch, measure_selection
from tunewatch.runners.project import Project
from tunewatch.stacks.sides import Side
from tunewatch.suite.selection import Entry, Selection
from tunewatch.tracking.findings import Findings, Limits, Metrics, SideFacts
from tunewatch.tracking.hand_written import MethodOfCase, judge_hand_written
from tunewatch.tracking.pairing import Paired, clocks_for, time_in_pairs


def compare(
    project: Project,
    old: Side,
    new: Side,
    selection: Selection,
    limits: Limits,
    metrics: Metrics = None,
) -> Findings:
    """Measure both sides, and give a verdict on these `metrics`, or on all."""
    started = datetime.now(UTC)
    project.prepare_pair(old, new)
    project.run.progress.expect_batches(2)
    batches = (
        project.measure_side(old, selection, "old"),
        project.measure_side(new, selection, "new"),
    )
    return confirm(batches, selection, limits, metrics, started)


def confirm(
    batches: Sequence[Batch],
    selection: Selection,
    limits: Limits,
    metrics: Metrics,
    started: datetime,
) -> Findings:
    """Turn a first measurement of the old and the new side into verdicts, and store them.

    A count or a status must differ twice, and a time must differ in pairs.
    """
    run, targets = batches[0].target.run, [batch.target for batch in batches]
    outcomes = _outcomes(selection, [batch.records for batch in batches])
    rows = _judged(outcomes, limits.thresholds, metrics)
    if differing := {row.case for row in rows if row.verdict.is_change}:
        again = selection.only(differing)
        run.progress.say(f"Confirming what differs in {len(again.entries)} of {len(outcomes)}")
        records = [measure_selection(target, again, fresh=True) for target in targets]
        rows = _repeated(rows, _judged(_outcomes(again, records), limits.thresholds, metrics))
    clocks = {entry: clocks_for(*sides, metrics) for entry, sides in outcomes.items()}
    timed = {entry: names for entry, names in clocks.items() if names}
    paired = time_in_pairs(targets, timed, limits, metrics)
    rows = _with_times(rows, paired)
    if metrics is None:
        rows += _hand_written(batches, selection, limits)
    old, new = map(_facts, batches)
    moment = started.isoformat(timespec="microseconds")
    findings = Findings(moment, run.machine, old, new, rows, run.tier)
    if paired.timings:
        Journal(run.history, "turns").add(_evidence(findings, paired.timings, limits.thresholds))
    Journal(run.history, "comparisons").add(findings.to_json())
    return findings


def _outcomes(
    selection: Selection, sides: Sequence[list[Record]]
) -> dict[Entry, tuple[Outcome, Outcome]]:
    old, new = ({r.case: r.outcome for r in records if not r.method} for records in sides)
    return {entry: (old[entry.case], new[entry.case]) for entry in selection.steps}


def _judged(
    outcomes: dict[Entry, tuple[Outcome, Outcome]],
    thresholds: Thresholds,
    metrics: Metrics,
) -> list[Change]:
    return [
        row
        for entry, (old, new) in outcomes.items()
        for row in judge_outcomes(entry.case, old, new, thresholds)
        if metrics is None or row.metric in metrics or row.verdict is Verdict.BROKEN
    ]


def _repeated(first: list[Change], second: list[Change]) -> list[Change]:
    """Leave a change open unless the second measurement shows it too."""
    again = {(row.case, row.metric, row.verdict) for row in second}
    return [
        row.left_open(NOT_REPEATED)
        if row.verdict.is_change and (row.case, row.metric, row.verdict) not in again
        else row
        for row in first
    ]


def _with_times(counted: list[Change], paired: Paired) -> list[Change]:
    rows = {(row.case, row.metric): row for row in [*counted, *paired.changes]}
    for key, row in rows.items():
        undecided = row.verdict is Verdict.INCONCLUSIVE and is_timed(row.metric, row.unit)
        if undecided and row.case in paired.failures:
            rows[key] = replace(row, reason=paired.failures[row.case])
    return list(rows.values())


def _hand_written(batches: Sequence[Batch], selection: Selection, limits: Limits) -> list[Change]:
    def measure(side: int, methods: list[MethodOfCase]) -> list[Record]:
        entries = (entry for entry in selection.entries if (entry.case, entry.method) in methods)
        return measure_selection(batches[side].target, selection.narrowed(entries))

    first, deadline = [batch.records for batch in batches], time.monotonic() + limits.seconds
    return judge_hand_written(first, measure, limits.thresholds, limits.max_pairs, deadline)


def _facts(batch: Batch) -> SideFacts:
    versions = dict(item for record in batch.records for item in record.outcome.versions.items())
    return SideFacts(str(batch.side), batch.target.source, versions, batch.target.stack.problem)


def _evidence(findings: Findings, timings: Timings, thresholds: Thresholds) -> dict[str, Any]:
    """Return all that is needed to judge a comparison's times again."""
    return {
        "started": findings.started,
        "machine": asdict(findings.machine),
        "false_discovery_rate": thresholds.false_discovery_rate,
        "timings": [
            asdict(case) | {"metric": name, "threshold": thresholds.in_pairs(name), "turns": pairs}
            for (case, name), pairs in timings.items()
        ],
    }
