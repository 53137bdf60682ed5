"""Summarize one case for the overview."""

import hashlib
import string
from collections.abc import Iterator

from msgspec import Struct

from tunewatch.analysis.change_points import ChangePoint
from tunewatch.analysis.series import lasting_rises
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Value
from tunewatch.core.machine import Machine
from tunewatch.core.status import Status
from tunewatch.report.site.lines import SeriesLine
from tunewatch.report.site.releases import ReleaseCell
from tunewatch.report.site.table import CaseTable, Column
from tunewatch.tracking.nightly.night import PROJECT

_SPARK_POINTS = 30
_DAY = 24 * 3600
_HEIGHTS = string.digits + string.ascii_lowercase


class Latest(Struct, array_like=True):
    """A metric's latest value. `spark` has a base-36 digit for each recent point, or a space."""

    value: float
    spark: str


class UnconfirmedStep(Struct):
    """A step for the worse that lasts. `package` is set if it lies between two of its releases."""

    metric: str
    old: float
    new: float
    point: int
    at: str
    moves: dict[str, tuple[str, str]]
    package: str | None = None


class Summary(Struct, omit_defaults=True):
    """A case in brief. Two cases have equal `conditions` if their commit and stack are equal.

    along: the package whose releases the sparklines follow, where there is no line of commits.
    """

    id: str
    benchmark: str
    params: dict[str, Value]
    machine: Machine
    last_run: float
    points: int
    latest: dict[str, Latest]
    units: dict[str, tuple[str, bool]]
    conditions: str
    installed: dict[str, tuple[bool, float, str]]
    peak_flops: dict[str, float]
    suspicions: list[UnconfirmedStep]
    releases: dict[str, list[ReleaseCell]]
    tokens: int | None
    fault: tuple[Status, str | None] | None
    along: str | None


def summarize_case(
    table: CaseTable,
    lines: list[SeriesLine],
    releases: dict[str, list[ReleaseCell]],
    thresholds: Thresholds,
) -> Summary:
    in_use = [line for line in reversed(lines) if line.in_use]
    tracks = [line.points for line in in_use or lines[::-1]]
    along = max(releases, key=lambda name: len(releases[name]), default=None)
    if along and _most_occasions(table, tracks) < (2 if in_use else len(releases[along])):
        swept = [each.point for each in releases[along]]
        tracks = [swept, *tracks]
    else:
        along = None
    track, last = tracks[0], tracks[0][-1]
    latest = {
        name: Latest(value, _spark(column, track[-_SPARK_POINTS:]))
        for name, column in table.columns.items()
        if (value := _latest(table, column, track)) is not None
    }
    conditions = table.conditions_of(last)
    identity = repr((table.commits[last], conditions.dirty, sorted(conditions.versions.items())))
    return Summary(
        table.id,
        table.benchmark,
        table.params,
        table.machine,
        max(table.started),
        len(table.files),
        {} if last in table.faults else latest,
        {name: (each.unit, each.higher_is_better) for name, each in table.columns.items()},
        hashlib.sha256(identity.encode()).hexdigest()[:8],
        _installed(table),
        table.peak_flops,
        [*_along_lines(table, lines, thresholds), *_along_releases(table, releases, thresholds)],
        releases,
        table.tokens,
        table.faults.get(last),
        along,
    )


def commit_place(seconds: int, depth: int) -> str:
    """Write a commit's place as a version number, so that commits and releases compare alike."""
    return f"{max(seconds, 0)}.{depth}"


def _latest(table: CaseTable, column: Column, track: list[int]) -> float | None:
    """Return the last value. A comparison leaves a case untimed only if its last time stands."""
    clock = table.columns.get("time")
    if clock and column.unit in ("s", "J"):
        track = [point for point in track if clock.values[point] is not None] or track
    return column.values[track[-1]]


def _most_occasions(table: CaseTable, tracks: list[list[int]]) -> int:
    """Count the longest track's distinct commits and days. A comparison's repeats count once."""
    return max(
        len({(table.commits[point], table.started[point] // _DAY) for point in points})
        for points in tracks
    )


def _installed(table: CaseTable) -> dict[str, tuple[bool, float, str]]:
    """Return each package's newest sighting in a version that no pin chose."""
    last = dict(sorted(zip(table.conditions, table.started, strict=True)))
    seen = sorted(
        ((not conditions.pins, last[n], version), name)
        for n, conditions in enumerate(table.known_conditions)
        for name, version in conditions.versions.items()
        if name not in conditions.pins
    )
    return {name: sighting for sighting, name in seen}


def _spark(column: Column, points: list[int]) -> str:
    """Draw a sparkline. It spans at least a fifth of the largest value, so noise looks small."""
    values = [column.values[point] for point in points]
    present = [value for value in values if value is not None]
    low, high = min(present), max(present)
    if low == high and len(present) == len(values):
        return _HEIGHTS[len(_HEIGHTS) // 2] * len(values)
    span = max(high - low, abs(high) / 5, 1e-300)
    base, top = (low + high - span) / 2, len(_HEIGHTS) - 1
    if span == float("inf") or abs(base) == float("inf"):
        return ""
    return "".join(
        " " if value is None else _HEIGHTS[min(top, max(0, round((value - base) / span * top)))]
        for value in values
    )


def _worsening(column: Column, steps: list[ChangePoint], threshold: float) -> list[int]:
    """Return the numbers of the steps that are for the worse and that last."""
    if column.higher_is_better:
        steps = [ChangePoint(each.index, each.ratio, -each.old, -each.new) for each in steps]
    return [steps.index(each) for each in lasting_rises(steps, threshold)]


def _along_lines(
    table: CaseTable, lines: list[SeriesLine], thresholds: Thresholds
) -> Iterator[UnconfirmedStep]:
    for line in (each for each in lines if not table.conditions_of(each.points[0]).dirty):
        for metric, steps in line.steps.items():
            column = table.columns[metric]
            for step in map(steps.__getitem__, _worsening(column, steps, thresholds.of(metric))):
                earlier = reversed(line.points[: step.index])
                old = next(point for point in earlier if column.values[point] is not None)
                new = line.points[step.index]
                before, after = (table.conditions_of(point).versions for point in (old, new))
                moves = {k: (before[k], v) for k, v in after.items() if before.get(k, v) != v}
                words = [f"{name} {ends[0]} → {ends[1]}" for name, ends in moves.items()]
                if table.commits[old] != table.commits[new]:
                    moves[PROJECT] = (
                        commit_place(*table.order[old]),
                        commit_place(*table.order[new]),
                    )
                    words.append(f"commit {table.commits[new]!s:.8}")
                at = ", ".join(words) or "no change of code"
                yield UnconfirmedStep(metric, step.old, step.new, new, at, moves)


def _along_releases(
    table: CaseTable, releases: dict[str, list[ReleaseCell]], thresholds: Thresholds
) -> Iterator[UnconfirmedStep]:
    for package, row in releases.items():
        for metric, column in table.columns.items():
            # One wall time on each side differs by tens of percent on a shared host.
            if column.unit == "s" and metric != "device_time":
                continue
            moved = [each for each in row if metric in each.steps and not each.fault]
            steps = [
                ChangePoint(n, 0, each.steps[metric][1], each.values[metric])
                for n, each in enumerate(moved)
            ]
            for release in map(moved.__getitem__, _worsening(column, steps, thresholds.of(metric))):
                previous, old = release.steps[metric]
                if not (release.differs or next(r for r in row if r.version == previous).differs):
                    yield UnconfirmedStep(
                        metric,
                        old,
                        release.values[metric],
                        release.point,
                        f"{package} {previous} → {release.version}",
                        {package: (previous, release.version)},
                        package,
                    )
