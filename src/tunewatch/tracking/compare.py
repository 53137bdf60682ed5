"""Compare two sides: counts exactly, and times in pairs until the interval decides."""

import functools
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from tunewatch.analysis.counts import is_timed, judge_outcomes
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import Pair, Timings, is_precise, judge_timings
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.machine import Machine
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.settings import Settings
from tunewatch.history import Journal
from tunewatch.runners.asv_plugin.project import Project
from tunewatch.runners.asv_plugin.selection import Selection
from tunewatch.runners.asv_plugin.suite import Entry
from tunewatch.runners.pairs import PairFailed, Pairs
from tunewatch.runners.target import Target
from tunewatch.stacks.sides import Side
from tunewatch.tracking.hand_written import MethodOfCase, judge_hand_written

# Any five pairs in a row, which is the least for a change, then span two sets of imports.
_RENEW_AFTER = range(3, 100, 4)
_DECIDED = (Verdict.REGRESSED, Verdict.IMPROVED, Verdict.BROKEN)

Judge = Callable[[Timings, Thresholds], list[Change]]


@dataclass(frozen=True)
class Limits:
    """`seconds` is the budget for all of the pairs."""

    thresholds: Thresholds = field(default_factory=Thresholds)
    max_pairs: int = Settings.max_pairs
    seconds: float = math.inf


@dataclass(frozen=True)
class SideFacts:
    """What a side turned out to be. `problem` says why its packages could not be installed."""

    side: str
    source: Source
    versions: dict[str, str]
    problem: str | None


@dataclass(frozen=True)
class Findings:
    started: str
    machine: Machine
    old: SideFacts
    new: SideFacts
    changes: list[Change]
    tier: str | None = None

    @property
    def compared_anything(self) -> bool:
        return any(each.interval or each.verdict is Verdict.BROKEN for each in self.changes)

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, changes=[])) | {
            "changes": [each.to_json() for each in self.changes]
        }


def compare(
    project: Project,
    old: Side,
    new: Side,
    selection: Selection,
    limits: Limits,
    metrics: Collection[str] | None = None,
) -> Findings:
    """Judge these `metrics`, or all. The records and the findings are also kept in the history."""
    started, sides = datetime.now(UTC).isoformat(timespec="microseconds"), {"old": old, "new": new}
    entries = [entry for entry in selection.entries if not entry.hand_written]
    # Both at once, and before either is timed.
    for target in [project.prepare_side(side, role) for role, side in sides.items()]:
        target.server.import_stack()
    project.run.progress.expect_batches(len(sides))
    targets, records = zip(
        *(project.measure_side(side, selection, role) for role, side in sides.items()), strict=True
    )
    counted: list[Change] = []
    clocks = {}
    for entry in entries:
        before, after = (_outcome_of(entry, each) for each in records)
        changes = judge_outcomes(entry.case, before, after, limits.thresholds)
        if metrics is not None:
            changes = [
                each for each in changes if each.metric in metrics or each.verdict is Verdict.BROKEN
            ]
        counted += _confirmed(entry, targets, changes, limits, project.timeout)
        if found := clocks_for(before, after, metrics):
            clocks[entry] = found
    judge = functools.partial(_judge_among, metrics)
    changes = _with_times(counted, *time_in_pairs(targets, clocks, limits, project.timeout, judge))
    if metrics is None:

        def again(side: int, methods: list[MethodOfCase]) -> list[Record]:
            role = list(sides)[side]
            return project.measure_side(sides[role], selection.hand_written(methods), role)[1]

        deadline = time.monotonic() + limits.seconds
        changes += judge_hand_written(records, again, limits.thresholds, limits.max_pairs, deadline)
    first, second = map(_measured, sides.values(), targets, records)
    findings = Findings(started, project.run.machine, first, second, changes, project.run.tier)
    Journal(project.run.history, "comparisons").add(findings.to_json())
    return findings


def time_in_pairs(
    targets: Sequence[Target],
    clocks: dict[Entry, list[str]],
    limits: Limits,
    timeout: float,
    judge: Judge = judge_timings,
) -> tuple[list[Change], dict[Case, str]]:
    """Each round gives every undecided case one more pair. Also gives why any could not go on."""
    old, new = targets
    pairs = Pairs(
        old, new, lambda metric, turns: is_precise(turns, limits.thresholds.in_pairs(metric))
    )
    progress, deadline = old.run.progress, time.monotonic() + limits.seconds
    timings: dict[tuple[Case, str], list[Pair]] = {}
    failures: dict[Case, str] = {}
    changes: list[Change] = []
    undecided = list(clocks)
    for number in range(limits.max_pairs):
        if not undecided or time.monotonic() > deadline:
            break
        if number in _RENEW_AFTER:
            pairs.renew()
        for entry in progress.round(f"Pair {number + 1} of at most {limits.max_pairs}", undecided):
            if time.monotonic() > deadline:
                break
            case, was_crowded = entry.case, entry.case in pairs.crowded
            try:
                with old.run.holding():
                    found = pairs.time(case, clocks[entry], entry.timeout or timeout)
            except PairFailed as failure:
                failures[case] = str(failure)
                continue
            for metric, turns in found.items():
                # A verdict rests on one number of threads.
                earlier = (
                    timings.get((case, metric), [])
                    if was_crowded == (case in pairs.crowded)
                    else []
                )
                timings[case, metric] = [*earlier, turns]
        changes = judge(timings, limits.thresholds)
        # A larger family may take back a verdict, so a case can come up again.
        still_open = {each.case for each in changes if each.verdict is Verdict.INCONCLUSIVE}
        closed = ({each.case for each in changes} - still_open) | failures.keys()
        undecided = [each for each in clocks if each.case not in closed]
    return [replace(each, one_thread=each.case in pairs.crowded) for each in changes], failures


def _judge_among(
    metrics: Collection[str] | None, timings: Timings, thresholds: Thresholds
) -> list[Change]:
    wanted = {key: pairs for key, pairs in timings.items() if metrics is None or key[1] in metrics}
    return judge_timings(wanted, thresholds)


def _with_times(
    counted: list[Change], timed: list[Change], failures: dict[Case, str]
) -> list[Change]:
    rows = {(each.case, each.metric): each for each in [*counted, *timed]}
    for key, row in rows.items():
        undecided = row.verdict is Verdict.INCONCLUSIVE and is_timed(row.metric, row.unit)
        if undecided and row.case in failures:
            rows[key] = replace(row, reason=failures[row.case])
    return list(rows.values())


def _outcome_of(entry: Entry, records: list[Record]) -> Outcome:
    return next(
        each.outcome
        for each in records
        if (each.case, each.benchmark_version, each.method) == (*entry[:2], None)
    )


def _confirmed(
    entry: Entry, targets: Sequence[Target], changes: list[Change], limits: Limits, timeout: float
) -> list[Change]:
    """A count or a status may depend on chance too, so a difference has to show twice."""
    if not any(each.verdict in _DECIDED for each in changes):
        return changes
    run = targets[0].run
    run.progress.say(f"Confirming {entry.case}")
    old, new = (
        target.measure(entry.case, entry.version, run.effort, entry.timeout or timeout)[0]
        for target in targets
    )
    again = {
        each.metric: each.verdict
        for each in judge_outcomes(entry.case, old, new, limits.thresholds)
    }
    return [
        each
        if each.verdict not in _DECIDED or again.get(each.metric) == each.verdict
        else replace(each, verdict=Verdict.INCONCLUSIVE, interval=None, reason="it did not repeat")
        for each in changes
    ]


def clocks_for(old: Outcome, new: Outcome, metrics: Collection[str] | None) -> list[str]:
    """For these metrics, or all. `time` goes first, as the profiler slows later launches."""
    if old.status.broken or new.status.broken:
        return []
    timed = {
        name
        for name, each in new.metrics.items()
        if name in old.metrics
        and is_timed(name, each.unit)
        and (metrics is None or name in metrics)
    }
    clocks = ["time"] if timed - {"device_time"} else []
    if "device_time" in timed:
        methods = {each.metrics["device_time"].details["method"] for each in (old, new)}
        clocks.append("held_stream" if methods == {"held_stream"} else "kernel_sum")
    return clocks


def _measured(side: Side, target: Target, records: list[Record]) -> SideFacts:
    versions = {
        name: version for each in records for name, version in each.outcome.versions.items()
    }
    return SideFacts(
        str(side.over(target.run.options.side)), target.source, versions, target.stack.problem
    )
