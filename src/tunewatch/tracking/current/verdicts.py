"""Merge all comparisons of the same two sides. On each case and metric, the last verdict stands."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from tunewatch.analysis.conclusions import conclude, only_explains, rows_that_hold
from tunewatch.core.change import Change, Verdict
from tunewatch.core.conclusion import CaseConclusion, Conclusion
from tunewatch.core.machine import Machine
from tunewatch.core.settings import Settings
from tunewatch.tracking.current.comparisons import STATUS, ChangeRow, RowKey, StoredComparison
from tunewatch.tracking.current.evidence import without_driver
from tunewatch.tracking.nightly.night import PROJECT


@dataclass
class Verdicts:
    """What is known of two sides on one machine, from its `comparisons`, which are oldest first.

    moved: the changes that stand.
    unmoved: for each case's key, the metrics that were last shown not to move.
    """

    settings: Settings
    comparisons: list[StoredComparison] = field(default_factory=list)
    moved: dict[RowKey, ChangeRow] = field(default_factory=dict)
    unmoved: dict[str, frozenset[str]] = field(default_factory=dict)

    def add(self, comparison: StoredComparison) -> None:
        self.comparisons.append(comparison)
        for names, cases in comparison.unmoved:
            metrics = frozenset(names)
            for case in cases:
                known = self.unmoved.get(case)
                self.unmoved[case] = known | metrics if known else metrics
        self.moved = {key: row for key, row in self.moved.items() if not self.is_unmoved(key)}
        for row in comparison.changes:
            case, metric = key = row.key
            self.moved[key] = row
            others = self.unmoved.get(case, frozenset()) - {metric}
            self.unmoved[case] = frozenset() if metric == STATUS else others

    def is_unmoved(self, key: RowKey) -> bool:
        return key[1] in self.unmoved.get(key[0], ())

    def is_harmless(self, key: RowKey) -> bool:
        """Say whether this case and metric was shown to be no worse."""
        return not self.moved[key].verdict.alarming if key in self.moved else self.is_unmoved(key)

    @property
    def machine(self) -> Machine:
        return without_driver(self.comparisons[0].machine)

    @property
    def asked_moves(self) -> dict[str, tuple[str, str]]:
        return self.comparisons[0].asked_moves

    @property
    def id(self) -> str:
        return next((each for each in self.comparisons if each.changes), self.comparisons[0]).id

    @functools.cached_property
    def rows(self) -> list[ChangeRow]:
        """The changes, worst first. Those that only explain others come last.

        A case whose numerics changed has no gains, whichever comparison found them.
        """
        changed = {key[0] for key, row in self.moved.items() if row.verdict is Verdict.CHANGED}
        return sorted(
            (
                row
                for (case, _), row in self.moved.items()
                if not (row.verdict is Verdict.IMPROVED and case in changed)
            ),
            key=lambda row: (not only_explains(row.as_change()), row.size),
            reverse=True,
        )

    @functools.cached_property
    def causes(self) -> list[dict[str, Any]]:
        """The causes of the changes that stand."""
        names = ("package", "first_bad", "benchmark", "params", "metric")
        found = {
            repr([cause.get(name) for name in names]): cause
            for comparison in self.comparisons
            for cause in comparison.causes
        }
        cases = [(row.benchmark, row.params) for row in self.rows]
        return [e for e in found.values() if (e.get("benchmark"), e.get("params")) in cases]

    @functools.cached_property
    def latest(self) -> StoredComparison:
        """The last comparison that found a change which stands, with all such changes."""
        dates = {row.found for row in self.rows}
        found = (each for each in reversed(self.comparisons) if each.started in dates)
        last = next(found, self.comparisons[-1])
        compared = max(each.compared for each in self.comparisons)
        # The command repeats the worst change, so it needs the script of that one's comparison.
        worst = self.rows[0].found if self.rows else last.started
        script = next(each.script for each in self.comparisons if each.started == worst)
        return msgspec.structs.replace(
            last,
            changes=self.rows,
            causes=self.causes,
            compared=compared,
            script=script,
            unmoved=[],
        )

    @functools.cached_property
    def conclusions(self) -> list[CaseConclusion]:
        """The conclusions on the cases that changed, with the gravest first."""
        changes = [row.as_change() for row in self.rows]
        changes += [
            Change(row.as_change().case, "total_memory", Verdict.SAME, old=row.total)
            for row in self.rows
            if row.metric == "peak_memory"
        ]
        found = [
            replace(each, conclusion=Conclusion.UNKNOWN)
            if each.conclusion is Conclusion.SAME
            else each
            for each in conclude(changes, {}, self.settings.small_price)
        ]
        return sorted(found, key=lambda each: [*Conclusion].index(each.conclusion))

    @functools.cached_property
    def holding(self) -> list[ChangeRow]:
        """The changes for which an upgrade is held."""
        fail_on = self.settings.fail_on
        changes = [row.as_change() for row in self.rows]
        held = {*map(id, rows_that_hold(changes, self.conclusions, fail_on))}
        return [row for row, change in zip(self.rows, changes, strict=True) if id(change) in held]


def merge_by_sides(comparisons: Iterable[StoredComparison], settings: Settings) -> list[Verdicts]:
    """Group the comparisons that move the same things, however their sides were written."""
    merged: dict[object, Verdicts] = {}
    for each in comparisons:
        moves: dict[str, object] = dict(each.asked_moves)
        if PROJECT in moves:
            moves[PROJECT] = tuple((end.source.commit, end.source.edits) for end in each.ends)
        sides = frozenset(moves.items()) or (each.old.side, each.new.side)
        merged.setdefault((without_driver(each.machine), sides), Verdicts(settings)).add(each)
    return [*merged.values()]


def with_changes(every: list[Verdicts]) -> list[Verdicts]:
    """Keep those that have a change, apart from the ones that only confirmed another's cause."""
    confirming = {
        (each.machine, cause.get("old_side"), cause.get("new_side"))
        for each in every
        for cause in each.causes
    }

    def only_confirms(verdicts: Verdicts) -> bool:
        return not verdicts.causes and all(
            (verdicts.machine, each.old.side, each.new.side) in confirming
            for each in verdicts.comparisons
        )

    return [each for each in every if each.rows and not only_confirms(each)]
