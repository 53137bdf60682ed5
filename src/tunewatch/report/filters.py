"""Choose records from a history as the options of `run` choose cases."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from tunewatch.core.case import Value
from tunewatch.core.errors import UsageError, compile_pattern, suggest
from tunewatch.core.metric import METRICS
from tunewatch.core.parameter import Parameter
from tunewatch.core.record import Record
from tunewatch.suite.overrides import Grid, Written


def select(
    records: list[Record],
    patterns: Sequence[str],
    params: Grid,
    tier: str | None,
    commit: str | None,
    machine: str | None,
) -> list[Record]:
    """Filter the records. A filter that leaves nothing raises an error that lists the choices."""
    if patterns:
        for pattern in patterns:
            _narrow(
                records, "benchmark", pattern, _matcher([pattern]), lambda each: each.case.benchmark
            )
        records = list(filter(_matcher(patterns), records))
    if tier:
        records = _narrow(
            records, "tier", tier, lambda each: each.tier == tier.lower(), lambda each: each.tier
        )
    if commit:
        records = _narrow(
            records,
            "commit",
            commit,
            lambda each: (each.source.commit or "").startswith(commit.lower()),
            lambda each: (each.source.commit or "none")[:8],
        )
    if machine:
        records = _narrow(
            records,
            "machine",
            machine,
            lambda each: machine.lower() in f"{each.machine} {each.machine.id}".lower(),
            lambda each: each.machine.id,
        )
    for name, override in params.items():
        records = _with_values(records, name, override.values)
    return records


def could_match(patterns: Sequence[str]) -> Callable[[Record], bool]:
    """Return a test of whether any record of a record's case could match, whatever its metrics."""
    return _matcher(patterns, METRICS) if patterns else lambda _: True


def _with_values(records: list[Record], name: str, values: list[Written]) -> list[Record]:
    known = dict.fromkeys(key for record in records for key in record.case.params)
    if name not in known:
        raise UsageError(f"--param {name}: unknown parameter {name!r}: {suggest(name, known)}")
    return _narrow(
        [record for record in records if name in record.case.params],
        name,
        ",".join(each.text for each in values),
        lambda record: any(_means(each, record.case.params[name]) for each in values),
        lambda record: str(record.case.params[name]),
    )


def _means(written: Written, value: Value) -> bool:
    try:
        return Parameter([type(value).__name__]).read(written.text, written.quoted) == value
    except ValueError:
        return False


def _narrow(
    records: list[Record],
    noun: str,
    asked: str,
    wanted: Callable[[Record], bool],
    name: Callable[[Record], str],
) -> list[Record]:
    if kept := list(filter(wanted, records)):
        return kept
    newest_first = sorted(records, key=lambda record: record.started, reverse=True)
    known = list(dict.fromkeys(map(name, newest_first)))[:20]
    raise UsageError(f"no record matches the {noun} {asked!r}: {suggest(asked, known)}")


def _matcher(patterns: Iterable[str], also: Collection[str] = ()) -> Callable[[Record], bool]:
    compiled: list[re.Pattern[str]] = [compile_pattern(pattern) for pattern in patterns]

    def matches(record: Record) -> bool:
        """Say whether a pattern matches any of the names that asv has for the record."""
        values = ", ".join(map(repr, record.case.params.values()))
        methods = ["time_step", *(f"track_{metric}" for metric in {*record.outcome.metrics, *also})]
        call = f"({values})" if values else ""
        names = [f"{record.case.benchmark}.{method}{call}" for method in methods]
        return any(pattern.search(name) for pattern in compiled for name in names)

    return matches
