"""Tables for the terminal. All text goes through `_text`, so none of it is read as markup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tunewatch.core.case import Case, Value
from tunewatch.core.errors import printable
from tunewatch.core.metric import METRICS, Measurement
from tunewatch.core.record import Record
from tunewatch.core.status import Status
from tunewatch.report.documents import rates
from tunewatch.report.units import human
from tunewatch.runners.checkup import Checkup

_HEADINGS = {
    "time": "time",
    "device_time": "device",
    "tokens_per_second": "tokens/s",
    "peak_memory": "peak",
    "saved_memory": "saved",
    "flops": "flops",
    "launches": "launches",
    "energy": "energy",
    "error": "error",
}
_UNLIMITED_WIDTH = 10_000


def print_results(records: Sequence[Record]) -> None:
    groups = defaultdict(list)
    for record in records:
        groups[record.case.benchmark, tuple(record.case.params)].append(record)
    for (benchmark, _), group in groups.items():
        _print_group(benchmark, group)
    measurements = [each for record in records for each in record.outcome.metrics.values()]
    if any(each.noisy for each in measurements):
        _print("~ too noisy to trust; `tunewatch doctor` shows how noisy this machine is")
    if any(each.partial for each in measurements):
        _print("+ partial: work in custom kernels is not counted")


def print_cases(cases: Iterable[Case], tier: str) -> None:
    groups = defaultdict(list)
    for case in cases:
        groups[case.benchmark, tuple(case.params)].append(case)
    for (benchmark, names), group in groups.items():
        _print(f"{benchmark}: {_count(len(group), 'case')} in the {tier} tier", "bold")
        if names:
            _print_table(names, [[str(value) for value in case.params.values()] for case in group])
        _print("")


def print_checkup(checkup: Checkup) -> None:
    stack = (f"{name} {version or 'missing'}" for name, version in checkup.installed.items())
    _print(f"Machine  {checkup.machine}")
    _print(f"Device   {checkup.device}, {checkup.tier} tier")
    _print(f"Stack    {', '.join(stack)}")
    for metric, variation in checkup.variation.items():
        steady = variation <= checkup.noise_limit
        verdict = (
            "steady" if steady else "too noisy to compare runs; the counted metrics still hold"
        )
        _print(f"Noise    {metric} of unchanging work varies by {variation:.2%}: {verdict}")
    for note in checkup.notes:
        _print(f"Note     {note}")
    for benchmark in dict.fromkeys(case.benchmark for case in checkup.cases):
        cases = {case: each for case, each in checkup.cases.items() if case.benchmark == benchmark}
        blocked = defaultdict(list)
        for case, outcome in cases.items():
            if outcome.status is not Status.OK:
                blocked[f"{outcome.status}: {outcome.reason}"].append(case)
        runnable = len(cases) - sum(map(len, blocked.values()))
        _print("")
        _print(f"{benchmark}: {runnable} of {_count(len(cases), 'case')} will run", "bold")
        everywhere = _shared([case.params for case in cases])
        for reason, group in blocked.items():
            marks = _shared([case.params for case in group]).items() - everywhere.items()
            which = f" with {_assignments(dict(sorted(marks, key=str)))}" if marks else ""
            _print(f"  {_count(len(group), 'case')}{which}, {reason}")


def _print_group(benchmark: str, records: list[Record]) -> None:
    labels = [_labels(record) for record in records]
    shared = _shared(labels)
    varied = [name for name in _keys(labels) if name not in shared]
    # A hand-written class has a record for each method, and they share a row.
    rows: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for record, label in zip(records, labels, strict=True):
        key = (*(str(label.get(name, "")) for name in varied), record.outcome.status)
        rows[key] |= _cells(record)
    filled = _keys(rows.values())
    columns = [name for name in dict.fromkeys([*_HEADINGS, *filled]) if name in filled]
    _print(f"{benchmark}  {_assignments(shared)}", "bold")
    _print_table(
        [*varied, "status", *(_HEADINGS.get(name, name) for name in columns)],
        [[*key, *(cells.get(name, "-") for name in columns)] for key, cells in rows.items()],
        numbers_from=len(varied) + 1,
    )
    for record, label in zip(records, labels, strict=True):
        status, reason = record.outcome.status, record.outcome.reason
        if status is not Status.OK:
            which = _assignments({name: label[name] for name in varied if name in label})
            _print(": ".join(filter(None, [which, status, reason])), "red" * status.broken)
    _print("")


def _labels(record: Record) -> dict[str, Value]:
    labels: dict[str, Value] = {}
    if record.source.commit:
        labels["commit"] = record.source.commit[:8] + "+edits" * record.source.dirty
    for package, pin in record.pins.items():
        labels[package] = record.outcome.versions.get(package, pin.removeprefix("=="))
    return labels | record.variables | record.case.params


def _keys(rows: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _cells(record: Record) -> dict[str, str]:
    cells = {
        name: _marked(measurement)
        for name, measurement in record.outcome.metrics.items()
        if name in _HEADINGS or name not in METRICS
    }
    if rate := rates(record.outcome).get("tokens_per_second"):
        cells["tokens_per_second"] = human(rate, "/s")
    return cells


def _marked(measurement: Measurement) -> str:
    text = human(measurement.value, measurement.unit)
    return "~" * measurement.noisy + text + "+" * measurement.partial


def _shared(rows: Sequence[dict[str, Value]]) -> dict[str, Value]:
    return {k: v for k, v in rows[0].items() if all(k in row and row[k] == v for row in rows)}


def _assignments(values: dict[str, Value]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int | None = None
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, heading in enumerate(headings):
        is_number = numbers_from is not None and index >= numbers_from
        table.add_column(_text(heading), justify="right" if is_number else "left")
    for row in rows:
        table.add_row(*map(_text, row))
    # A narrow terminal wraps the lines, which is better than cutting digits off.
    Console(width=_UNLIMITED_WIDTH).print(table)


def _print(line: str, style: str = "") -> None:
    Console().print(_text(line, style), soft_wrap=True)


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)
