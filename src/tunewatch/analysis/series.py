"""A series: one metric of one case over time, under conditions that make its points comparable."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tunewatch.analysis.change_points import ChangePoint, find_changes
from tunewatch.analysis.counts import least_change
from tunewatch.core.metric import METRICS, VARYING
from tunewatch.core.record import Record

COUNTS = {
    name
    for name, metric in METRICS.items()
    if metric.unit in ("bytes", "FLOP", "count") and not metric.varies
}


def comparable_groups(records: Iterable[Record]) -> list[list[Record]]:
    """Group the records that share their machine, case, benchmark version and label."""
    groups = defaultdict(list)
    for record in records:
        labels = (record.pins, record.variables, record.options)
        key = (record.machine, record.case, record.method, record.benchmark_version, record.python)
        groups[key, *(frozenset(each.items()) for each in labels)].append(record)
    return list(groups.values())


def steps_in(
    values: Sequence[float | None], metric: str, unit: str, threshold: float
) -> list[ChangePoint]:
    """Find a series' steps. None is a gap. A count is exact, so each of its moves is a step."""
    least = least_change(metric, unit)
    if metric not in COUNTS:
        found = find_changes(values, threshold)
        return [
            step for step in found if metric not in VARYING or abs(step.new - step.old) >= least
        ]
    if len(set(values)) < 2:
        return []
    present = [(index, value) for index, value in enumerate(values) if value is not None]
    return [
        ChangePoint(index, new / old if old else math.inf, old, new)
        for (_, old), (index, new) in pairwise(present)
        if old != new and abs(new - old) >= max(least, threshold * min(old, new))
    ]


def lasting_rises(steps: Sequence[ChangePoint], threshold: float) -> list[ChangePoint]:
    """Return the rises that no later step takes back."""
    return [
        step
        for number, step in enumerate(steps)
        if all(later.new > step.old + abs(step.old) * threshold for later in steps[number:])
    ]
