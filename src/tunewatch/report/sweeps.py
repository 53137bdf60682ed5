"""`tunewatch sweep`: a table for each case, release by release, with the steps marked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tunewatch.analysis.numerics.verdict import without_false_gains
from tunewatch.analysis.steps import steps_along
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.errors import count_of
from tunewatch.core.metric import NUMERICS
from tunewatch.core.record import Record
from tunewatch.core.status import Status
from tunewatch.core.units import relative
from tunewatch.report.blocks import Block, Heading, Line
from tunewatch.report.labels import assignments, coverage_lines, keys_of
from tunewatch.report.terminal import NOISY, metric_cells, metrics_table

if TYPE_CHECKING:
    from tunewatch.stacks.releases import Release

Swept = Mapping["Release", list[Record]]
# A verdict on numerics compares a release with the last one before it that ran.
Verdicts = Mapping[tuple["Release", Case], Change]
Series = list[tuple["Release", Record]]
# Beyond this many cases, only those in which something happens get a table.
_FEW = 6


def sweep_blocks(
    package: str, swept: Swept, thresholds: Thresholds, numerics: Verdicts
) -> Iterator[Block]:
    series, quiet = _by_case(swept), 0
    for points in series:
        steps = _steps(points, thresholds, numerics)
        if len(series) <= _FEW or _is_eventful(points, steps):
            yield from _section(package, points, steps)
        else:
            quiet += 1
    yield Line("")
    if quiet:
        yield Line(
            f"In {count_of(quiet, 'case')} no count or status changed; -b shows their times."
        )
    yield Line("▲ and ▼ mark a step from the last release that ran.")
    if any("time" in record.outcome.metrics for records in swept.values() for record in records):
        yield Line(
            f"? is a suspicion. To settle it: tunewatch compare {package}==OLD {package}==NEW"
        )
        yield NOISY


def steps_document(
    package: str, swept: Swept, thresholds: Thresholds, numerics: Verdicts
) -> list[dict[str, Any]]:
    return [
        {"package": package, "version": str(release.version), **change.to_json()}
        for points in _by_case(swept)
        for (release, _), step in zip(points, _steps(points, thresholds, numerics), strict=True)
        for change in step.values()
        if change.verdict is not Verdict.SAME
    ]


def _steps(points: Series, thresholds: Thresholds, numerics: Verdicts) -> list[dict[str, Change]]:
    """Return each release's steps by metric. A script's have its verdict on numerics too."""
    steps = steps_along([record for _, record in points], thresholds)
    for step, (release, record) in zip(steps, points, strict=True):
        if found := numerics.get((release, record.case)):
            step |= {row.metric: row for row in without_false_gains([*step.values(), found])}
    return steps


def _by_case(swept: Swept) -> list[Series]:
    """Group the records by case. The version tells a hand-written class's methods apart."""
    series: dict[tuple[Case, str], Series] = defaultdict(list)
    for release, records in swept.items():
        for record in records:
            series[record.case, record.benchmark_version].append((release, record))
    return list(series.values())


def _is_eventful(points: Series, steps: list[dict[str, Change]]) -> bool:
    """Say whether a case has a fault or a step. Steps in wall time are too noisy to count."""
    statuses = {record.outcome.status for _, record in points}
    return statuses not in ({Status.OK}, {Status.SKIPPED}) or any(
        each.verdict.is_change or each.metric == "device_time"
        for step in steps
        for each in step.values()
    )


def _section(package: str, points: Series, steps: list[dict[str, Change]]) -> Iterator[Block]:
    case = points[0][1].case
    yield Heading(f"{case.benchmark}  {assignments(case.params)}")
    rows: list[tuple[Sequence[str], dict[str, str]]] = []
    for (release, record), step in zip(points, steps, strict=True):
        name = f"{release.version} (yanked)" if release.yanked else str(release.version)
        ran = record.outcome.status is Status.OK
        numbers = metric_cells(record.outcome, also=keys_of(steps)) if ran else {}
        numbers.pop("tokens_per_second", None)
        cells = {key: f"{_mark(step.get(key))} {cell}".strip() for key, cell in numbers.items()}
        if NUMERICS in step:
            cells[NUMERICS] = _level(step[NUMERICS])
        rows.append(([name, str(release.day or "-"), record.outcome.status], cells))
    yield metrics_table([package, "date", "status"], rows)
    for (release, _), step in zip(points, steps, strict=True):
        if (found := step.get(NUMERICS)) and found.verdict is not Verdict.SAME:
            yield Line(
                f"{release.version}: {_level(found)}: {found.reason}", found.verdict.alarming
            )
    why = defaultdict(list)
    for release, record in points:
        if record.outcome.status is not Status.OK:
            why[record.outcome.status, record.outcome.reason].append(str(release.version))
    for (status, reason), versions in why.items():
        yield Line(f"{', '.join(versions)}: {status}: {reason}", status.broken)
    by_coverage = defaultdict(list)
    for release, record in points:
        for line in coverage_lines(record.outcome.covered, record.outcome.unreached, ()):
            by_coverage[line.text].append(str(release.version))
    for text, versions in by_coverage.items():
        yield Line(f"{', '.join(versions)}: {text}" if len(versions) < len(points) else text)


def _level(change: Change) -> str:
    return (change.numerics and change.numerics.level) or str(change.verdict)


def _mark(step: Change | None) -> str:
    if step is None:
        return ""
    arrow = "▲" if (step.new or 0) > (step.old or 0) else "▼"
    doubt = "?" if step.verdict is Verdict.INCONCLUSIVE else ""
    return f"{arrow}{relative(step.ratio)}{doubt}"
