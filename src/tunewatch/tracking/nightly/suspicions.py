"""Steps in the history that no comparison has looked at. They raise no alarm until one has."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.series import comparable_groups, lasting_rises, steps_in
from tunewatch.analysis.spans import Moves, overlap
from tunewatch.core.case import Case
from tunewatch.core.metric import METRICS, SINGLE_READINGS
from tunewatch.core.record import Record
from tunewatch.core.status import Status
from tunewatch.runners.project import Project
from tunewatch.stacks.sides import Side, pinning
from tunewatch.suite.selection import Selection
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.night import PROJECT, Span, fault_key

_MOST_RECORDS = 200
# A step in time may be placed a little off, so the two sides are taken this many points out.
_SLACK = 2


@dataclass(frozen=True)
class Suspicion:
    old: Side
    new: Side
    span: Span
    cases: list[Case]


def find_suspicions(
    project: Project, selection: Selection, limits: Limits, settled: Sequence[Span]
) -> list[Suspicion]:
    """Find the unexamined steps on this machine and along HEAD's first parents, newest first."""
    places = {commit: place for place, commit in enumerate(reversed(project.mainline()))}
    found: dict[tuple[str, str], list[tuple[Record, Record, str]]] = defaultdict(list)
    for series in _series(project, selection, places):
        for old, new, metric in _rises(series, limits):
            span = _span(old, new, [fault_key(new.case, metric)])
            if span.old and not any(_covers(each, span, places) for each in settled):
                found[str(_side(old, span)), str(_side(new, span))].append((old, new, metric))
    suspicions = []
    for rises in sorted(found.values(), key=lambda each: each[0][1].started, reverse=True):
        old, new, _ = rises[0]
        span = _span(old, new, [fault_key(record.case, metric) for record, _, metric in rises])
        cases = [*dict.fromkeys(record.case for record, _, _ in rises)]
        suspicions.append(Suspicion(_side(old, span), _side(new, span), span, cases))
    return suspicions


def _series(
    project: Project, selection: Selection, places: Mapping[str, int]
) -> Iterator[list[Record]]:
    run, variables = project.run, project.cells[0].variables
    for entry in selection.steps:
        newest = itertools.islice(run.history.newest_first(run.machine, entry.case), _MOST_RECORDS)
        repeatable = (
            each
            for each in newest
            if (each.benchmark_version, each.variables, each.options)
            == (entry.version, variables, {})
            and each.outcome.status is Status.OK
            and each.method is None
            and (each.source.commit in places if places else each.source.commit is None)
            and not (each.source.dirty or any(pin.startswith("@") for pin in each.pins.values()))
        )
        for group in comparable_groups(repeatable):
            yield sorted(
                group, key=lambda each: (places.get(each.source.commit or ""), each.started)
            )


def _rises(series: list[Record], limits: Limits) -> Iterator[tuple[Record, Record, str]]:
    paid = [name for name, metric in METRICS.items() if not metric.explains]
    for metric in (n for n in limits.fail_on or paid if n in METRICS and n not in SINGLE_READINGS):
        having = [each for each in series if metric in each.outcome.metrics]
        values = [each.outcome.metrics[metric].value for each in having]
        unit, threshold = METRICS[metric].unit, limits.thresholds.of(metric)
        slack = _SLACK if is_timed(metric, unit) else 0
        for step in lasting_rises(steps_in(values, metric, unit, threshold), threshold):
            yield having[step.index - 1 - slack], having[step.index + slack], metric


def _span(old: Record, new: Record, faults: list[str]) -> Span:
    before, after = (
        {PROJECT: each.source.commit or "", **each.outcome.versions} for each in (old, new)
    )
    return Span.between(before, after, faults)


def _side(record: Record, span: Span) -> Side:
    """Rebuild a record's side: its commit, and its versions of whatever was pinned or moved."""
    side = Side(commit=record.source.commit)
    for name, version in record.outcome.versions.items():
        if name in record.pins or name in span.old:
            side = pinning(name, version).over(side)
    return side


def _covers(known: Span, span: Span, places: Mapping[str, int]) -> bool:
    def moves(each: Span) -> Moves:
        ends = {name: [each.old[name], each.new[name]] for name in each.old}
        return ends | {PROJECT: [str(places.get(commit)) for commit in ends.get(PROJECT, "??")]}

    return span.faults[0] in known.faults and overlap(moves(known), moves(span))
