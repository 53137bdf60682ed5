"""The cases that a command measures."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from tunewatch.core.case import Case
from tunewatch.runners.asv_plugin.suite import Entry, selected_cases
from tunewatch.suite.overrides import Overrides


@dataclass(frozen=True)
class Selection:
    """`benchmarks` is asv's list, whose parameters `entries` may have replaced.

    If it is `overridden`, its results go into records alone. `patterns` and `overrides` made it.
    """

    benchmarks: Any
    entries: list[Entry]
    overridden: bool
    patterns: list[str] = field(default_factory=list)
    overrides: Overrides | None = None

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(each.case for each in self.entries))

    def part(self, cases: Collection[Case]) -> "Selection":
        wanted = set(cases)
        indices = {
            name: [
                index for index, case in selected_cases(self.benchmarks, method) if case in wanted
            ]
            for name, method in self.benchmarks.items()
        }
        benchmarks = self.benchmarks.filter_out({name for name in indices if not indices[name]})
        for name, method in benchmarks.items():
            benchmarks.benchmark_selection[name] = indices[name] if method["params"] else None
        entries = [each for each in self.entries if each.case in wanted]
        return replace(self, benchmarks=benchmarks, entries=entries)

    def only(self, cases: Collection[Case]) -> "Selection":
        """These cases without their hand-written methods, measured into records alone."""
        entries = [each for each in self.entries if each.case in cases and not each.hand_written]
        benchmarks = self.benchmarks.filter_out(set(self.benchmarks))
        return replace(self, benchmarks=benchmarks, entries=entries, overridden=True)

    def hand_written(self, methods: Collection[tuple[Case, str]]) -> "Selection":
        """These methods alone, measured into records alone."""
        part = self.part({case for case, _ in methods})
        names = {f"{case.benchmark}.{method}" for case, method in methods}
        benchmarks = part.benchmarks.filter_out(set(part.benchmarks) - names)
        return replace(part, benchmarks=benchmarks, entries=[], overridden=True)
