"""Pick from a history the newest records that can be set side by side."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tunewatch.core.case import Case
from tunewatch.core.metric import METRICS
from tunewatch.core.record import Record


@dataclass(frozen=True)
class Snapshot:
    """One record for each case of a benchmark, all from one machine, commit and stack.

    `left_out` counts the cases that were only ever measured under other conditions.
    """

    records: list[Record]
    versions: dict[str, str]
    left_out: int


def latest_snapshots(records: Iterable[Record]) -> list[Snapshot]:
    """Return a snapshot for each benchmark, machine and label, without hand-written methods."""
    groups = defaultdict(list)
    for record in records:
        if record.outcome.metrics and not record.outcome.metrics.keys() & METRICS.keys():
            continue
        labels = (record.pins, record.variables, record.options)
        key = (
            record.case.benchmark,
            record.machine.id,
            *(repr(sorted(each.items())) for each in labels),
        )
        groups[key].append(record)
    return [_snapshot(group) for _, group in sorted(groups.items())]


def _snapshot(records: list[Record]) -> Snapshot:
    """Choose the newest records. One that has no times serves only if there is no other."""
    newest, *_ = by_age = sorted(
        records, key=lambda each: (not each.outcome.is_only_counted, each.started), reverse=True
    )
    kept: dict[Case, Record] = {}
    versions: dict[str, str] = {}
    for record in by_age:
        imported = record.outcome.versions
        # One provider may import what another does not, but none may differ in a version.
        same_stack = all(versions.get(name, each) == each for name, each in imported.items())
        if same_stack and _conditions(record) == _conditions(newest) and record.case not in kept:
            kept[record.case] = record
            versions |= imported
    left_out = {record.case for record in records if record.tier == newest.tier} - kept.keys()
    return Snapshot([*reversed(kept.values())], versions, len(left_out))


def _conditions(record: Record) -> object:
    return (
        record.source,
        record.benchmark_version,
        record.tier,
        record.python,
        [*record.case.params],
    )
