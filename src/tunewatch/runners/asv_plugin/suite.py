"""Read asv's list of benchmarks as cases."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tunewatch.core.case import Case, stored_value

Method = dict[str, Any]


class Entry(NamedTuple):
    """A selected case. `plain` ones belong to hand-written asv methods."""

    case: Case
    version: str
    timeout: float | None
    plain: bool


def quantity_of(method: Method) -> str | None:
    """What of a record an inherited method shows; None for a hand-written one."""
    return method.get("tunewatch_quantity")


def cases_of(method: Method) -> list[Case]:
    """In asv's order. The benchmark of a plain method is its class, or else its module."""
    owner = method["name"].rpartition(".")[0] or method["name"]
    return [
        Case(owner, dict(zip(method["param_names"], map(stored_value, texts), strict=True)))
        for texts in itertools.product(*method["params"])
    ]


def row_names(method: Method) -> list[str]:
    """What asv's comparisons call each case."""
    return [
        f"{method['name']}({', '.join(texts)})" if texts else method["name"]
        for texts in itertools.product(*method["params"])
    ]


def selected_cases(benchmarks: Any, method: Method) -> Iterator[tuple[int, Case]]:
    selection = benchmarks.benchmark_selection.get(method["name"])
    for index, case in enumerate(cases_of(method)):
        if selection is None or index in selection:
            yield index, case


def entries(benchmarks: Any) -> list[Entry]:
    found = {}
    for method in benchmarks.values():
        plain = quantity_of(method) is None
        for _, case in selected_cases(benchmarks, method):
            found[case, plain] = Entry(case, method["version"], method.get("timeout"), plain)
    return list(found.values())
