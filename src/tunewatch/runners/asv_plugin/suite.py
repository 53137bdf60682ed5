"""Read asv's list of benchmarks as cases."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tunewatch.core.case import Case, stored_value
from tunewatch.core.metric import ON_REQUEST

Method = dict[str, Any]


class Entry(NamedTuple):
    """A selected case. `hand_written` ones belong to hand-written asv methods.

    `leave_out` has the slow metrics that none of its selected methods shows.
    """

    case: Case
    version: str
    timeout: float | None
    hand_written: bool
    leave_out: tuple[str, ...] = ()


def quantity_of(method: Method) -> str | None:
    """What of a record an inherited method shows; None for a hand-written one."""
    return method.get("tunewatch_quantity")


def cases_of(method: Method) -> list[Case]:
    """In asv's order. The benchmark of a hand_written method is its class, or else its module."""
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
    found: dict[tuple[Case, bool], Entry] = {}
    for method in benchmarks.values():
        quantity = quantity_of(method)
        hand_written = quantity is None
        for _, case in selected_cases(benchmarks, method):
            unseen = (
                found[case, hand_written].leave_out if (case, hand_written) in found else ON_REQUEST
            )
            leave_out = () if hand_written else tuple(name for name in unseen if name != quantity)
            found[case, hand_written] = Entry(
                case, method["version"], method.get("timeout"), hand_written, leave_out
            )
    return list(found.values())
