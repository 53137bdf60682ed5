"""Compare two sides. Every verdict of every command is confirmed here."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from tunewatch.analysis.counts import is_timed, judge_outcomes
from tunewatch.analysis.numerics.verdict import without_false_gains
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import Timings
from tunewatch.core.change import NOT_REPEATED, Change, Verdict
from tunewatch.core.metric import NUMERICS
from tunewatch.core.record import Outcome, Record
from tunewatch.core.secrets import masked_words
from tunewatch.core.status import Status
from tunewatch.history import Journal
from tunewatch.runners.batch import Batch, measure_selection
from tunewatch.runners.project import Project
from tunewatch.stacks.sides import Side
from tunewatch.suite.selection import Entry, Selection
from tunewatch.tracking.findings import Findings, Limits, Metrics, SideFacts
from tunewatch.tracking.hand_written import MethodOfCase, judge_hand_written
from tunewatch.tracking.numerics import numerics_of_step
from tunewatch.tracking.pairing import Paired, clocks_for, time_in_pairs
from tunewatch.tracking.script_rounds import ScriptRounds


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
    return confirm(project.measure_pair(old, new, selection), selection, limits, metrics, started)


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
    parts = [_of_steps(batches, selection.without(selection.scripts), limits, metrics)]
    for entry in selection.scripts:
        records = [_last_record(batch, entry) for batch in batches]
        parts.append(ScriptRounds(targets, entry, records, limits, metrics).judge())
    rows = without_false_gains([row for part in parts for row in part.changes])
    timings = {key: pairs for part in parts for key, pairs in part.timings.items()}
    if metrics is None:
        rows += _hand_written(batches, selection, limits)
    old, new = (_facts(batch, selection) for batch in batches)
    moment = started.isoformat(timespec="microseconds")
    findings = Findings(moment, run.machine, old, new, rows, run.tier, _script(selection))
    if timings:
        Journal(run.history, "turns").add(_evidence(findings, timings, limits.thresholds))
    Journal(run.history, "comparisons").add(findings.to_json())
    return findings


def _of_steps(
    batches: Sequence[Batch], selection: Selection, limits: Limits, metrics: Metrics
) -> Paired:
    """Judge the cases that have a `Step`: their counts, what they compute, and then their times."""
    run, targets = batches[0].target.run, [batch.target for batch in batches]
    outcomes = _outcomes(selection, [batch.records for batch in batches])
    rows = _judged(outcomes, limits.thresholds, metrics)
    if differing := {row.case for row in rows if row.verdict.is_change}:
        again = selection.only(differing)
        run.progress.say(f"Confirming what differs in {len(again.entries)} of {len(outcomes)}")
        records = [measure_selection(target, again, fresh=True) for target in targets]
        rows = _repeated(rows, _judged(_outcomes(again, records), limits.thresholds, metrics))
    if metrics is None or NUMERICS in metrics:
        with_results = [entry for entry, sides in outcomes.items() if _have_results(sides)]
        for entry in run.progress.round("Numerics", with_results) if with_results else []:
            rows += filter(None, [numerics_of_step(targets, entry)])
    clocks = {entry: clocks_for(*sides, metrics) for entry, sides in outcomes.items()}
    timed = {entry: names for entry, names in clocks.items() if names}
    paired = time_in_pairs(targets, timed, limits, metrics)
    return paired._replace(changes=_with_times(rows, paired))


def _have_results(sides: Sequence[Outcome]) -> bool:
    ran = all(outcome.status is Status.OK for outcome in sides)
    return ran and any(outcome.has_result for outcome in sides)


def _last_record(batch: Batch, entry: Entry) -> Record:
    return next(r for r in reversed(batch.records) if r.case == entry.case and not r.method)


def _script(selection: Selection) -> dict[str, Any] | None:
    """Describe the command that was given in place of benchmarks, without its secrets."""
    launch = next((entry.launch for entry in selection.entries if entry.launch), None)
    return {"command": masked_words(launch.command), "steps": launch.steps} if launch else None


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


def _facts(batch: Batch, selection: Selection) -> SideFacts:
    versions = dict(item for record in batch.records for item in record.outcome.versions.items())
    outcomes = (_last_record(batch, entry).outcome for entry in selection.scripts)
    lines = next((outcome.last_lines for outcome in outcomes if outcome.log), [])
    target = batch.target
    return SideFacts(str(batch.side), target.source, versions, target.stack.problem, lines)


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
