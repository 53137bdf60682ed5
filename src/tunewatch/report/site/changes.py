"""The comparisons that found something, each with its causes."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case, Value
from tunewatch.core.change import Verdict
from tunewatch.core.conclusion import Conclusion
from tunewatch.core.machine import Machine
from tunewatch.history import History, Journal
from tunewatch.report.site.summary import commit_place
from tunewatch.report.site.table import case_id
from tunewatch.tracking.nightly.night import PROJECT
from tunewatch.tracking.reproduction import reproducing_command

_DECIDED = (Verdict.BROKEN, Verdict.CHANGED, Verdict.REGRESSED, Verdict.IMPROVED)
logger = logging.getLogger(__name__)


class Commit(Struct):
    commit: str | None = None
    commit_date: datetime | None = None
    commit_depth: int | None = None
    commit_subject: str | None = None
    dirty: bool = False
    edits: str | None = None


class End(Struct):
    side: str
    source: Commit
    versions: dict[str, str]
    problem: str | None = None


class ChangeRow(Struct):
    """A change as the journal has it, with the id of its `case`."""

    benchmark: str
    params: dict[str, Value]
    metric: str
    verdict: Verdict
    unit: str | None = ""
    old: float | None = None
    new: float | None = None
    ratio: float | None = None
    interval: list[float] | None = None
    pairs: int | None = 0
    reason: str | None = None
    hand_written: bool = False
    level: str | None = None
    step: int | None = None
    parameters: list[str] = field(default_factory=list)
    case: str = ""

    @property
    def size(self) -> tuple[int, float]:
        """A key for sorting, which puts the worst change last."""
        ratio = self.ratio or 1e300
        return -_DECIDED.index(self.verdict), max(ratio, 1 / ratio)


class StoredConclusion(Struct):
    benchmark: str
    params: dict[str, Value]
    conclusion: Conclusion
    reason: str
    small_price: bool | None = None
    packages: list[str] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        is_bad = self.conclusion in (Conclusion.WORSE, Conclusion.CHANGED)
        return is_bad or self.small_price is False


class StoredComparison(Struct):
    """A stored comparison with only the `changes` that moved and the `cases` that are not the same.

    `compared` counts its cases, and `packages` are those that they execute. A comparison that has
    no conclusions has None for `cases`.
    """

    started: str
    machine: Machine
    old: End
    new: End
    changes: list[ChangeRow]
    tier: str | None = None
    script: dict[str, Any] | None = None
    cases: list[StoredConclusion] | None = None
    stopped: str | None = None
    compared: int = 0
    packages: list[str] = field(default_factory=list)
    causes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def id(self) -> str:
        """An id that every comparison of these two sides on this machine shares."""
        ends = [
            (e.side, e.source.commit, e.source.edits, sorted(e.versions.items())) for e in self.ends
        ]
        return hashlib.sha256(repr((self.machine.id, ends)).encode()).hexdigest()[:12]

    @property
    def ends(self) -> tuple[End, End]:
        return self.old, self.new

    @property
    def alarming(self) -> bool:
        return any(row.verdict.alarming for row in self.changes)

    @property
    def holds(self) -> bool:
        return self.alarming if self.cases is None else any(case.holds for case in self.cases)

    def moves(self) -> dict[str, tuple[str, str]]:
        """Return the old and new version of all that moved. A commit goes by `commit_place`."""
        old, new = (_versions(end) for end in self.ends)
        moves = {
            name: (old[name], each) for name, each in new.items() if old.get(name, each) != each
        }
        before, after = self.old.source, self.new.source
        if (before.commit, before.edits) != (after.commit, after.edits):
            moves[PROJECT] = _place(before), _place(after)
        return moves

    def command(self) -> str:
        """Return the command that repeats it, with installed versions spelt out if they moved."""
        row, sides, moves = self.changes[0], [], self.moves()
        for number, end in enumerate(self.ends):
            parts = [part for part in end.side.split(",") if part != "installed"]
            for name in moves:
                if name != PROJECT and not any(
                    p.startswith((f"{name}==", f"{name}@")) for p in parts
                ):
                    parts.append(f"{name}=={moves[name][number]}")
            commit = not end.source.dirty and "commit=" not in end.side and end.source.commit
            if PROJECT in moves and commit:
                parts.append(f"commit={commit}")
            sides.append(",".join(parts) or "installed")
        device, case = "cuda" if self.machine.gpu else "cpu", Case(row.benchmark, row.params)
        return reproducing_command(
            sides[0],
            sides[1],
            case,
            device,
            self.tier,
            Thresholds(),
            self.script,
            row.metric if row.hand_written else None,
        )


def read_comparisons(
    history: History, known: dict[str, StoredComparison]
) -> dict[str, StoredComparison]:
    """Read the comparisons by file, oldest first. An earlier publish has read those `known`."""
    found = {}
    for journal in (Journal(history, "comparisons"), Journal(history, "causes")):
        for path in journal.files():
            if (comparison := known.get(path.name)) is None:
                try:
                    comparison = _reduced(msgspec.convert(journal.read(path), StoredComparison))
                except ValueError as error:
                    logger.warning("skipping %s: %s", path, error)
                    continue
            found[path.name] = comparison
    return dict(sorted(found.items()))


def distinct_changes(comparisons: list[StoredComparison]) -> list[StoredComparison]:
    """Merge the comparisons of equal sides, and drop those that only confirmed a cause."""
    merged: dict[str, StoredComparison] = {}
    for each in comparisons:
        earlier = merged.get(each.id, each)
        rows = {(row.case, row.metric): row for row in [*earlier.changes, *each.changes]}
        causes = {_cause_key(cause): cause for cause in [*earlier.causes, *each.causes]}
        merged[each.id] = msgspec.structs.replace(
            earlier,
            changes=sorted(rows.values(), key=lambda row: row.size, reverse=True),
            causes=list(causes.values()),
        )
    confirming = set(_confirming_sides(merged.values()))
    return [
        each
        for each in merged.values()
        if each.changes
        and (each.causes or (each.machine, each.old.side, each.new.side) not in confirming)
    ]


def _confirming_sides(
    comparisons: Iterable[StoredComparison],
) -> Iterator[tuple[Machine, str, str]]:
    for each in comparisons:
        for cause in each.causes:
            yield each.machine, str(cause.get("old_side")), str(cause.get("new_side"))


def _cause_key(cause: dict[str, Any]) -> str:
    return repr(
        [cause.get(name) for name in ("package", "first_bad", "benchmark", "params", "metric")]
    )


def _reduced(comparison: StoredComparison) -> StoredComparison:
    rows, compared, with_evidence = {}, set(), set()
    for row in comparison.changes:
        name = f"{row.benchmark}.{row.metric}" if row.hand_written else row.benchmark
        row.case = case_id(comparison.machine, name, row.params)
        if row.interval or row.level or row.verdict is Verdict.BROKEN:
            compared.add(row.case)
            with_evidence.add(Case(row.benchmark, row.params))
        if row.verdict is Verdict.BROKEN:
            row = ChangeRow(
                row.benchmark, row.params, "status", row.verdict, reason=row.reason, case=row.case
            )
        if row.verdict in _DECIDED:
            rows[row.case, row.metric] = row
    cases = [
        each
        for each in comparison.cases or ()
        if Case(each.benchmark, each.params) in with_evidence
    ]
    notable = [each for each in cases if each.conclusion is not Conclusion.SAME]
    return msgspec.structs.replace(
        comparison,
        changes=list(rows.values()),
        cases=comparison.cases and notable,
        compared=len(compared),
        packages=sorted({name for each in cases for name in each.packages}),
    )


def _versions(end: End) -> dict[str, str]:
    """Return a side's versions: a pin for what did not import, and a commit for a git build."""
    parts = end.side.split(",")
    pinned = {name: each for name, _, each in (part.partition("==") for part in parts) if each}
    built = {
        part.partition("@")[0]: part.partition("#")[0].rpartition("@")[2]
        for part in parts
        if "@git+" in part
    }
    return pinned | end.versions | built


def _place(source: Commit) -> str:
    seconds = int(source.commit_date.timestamp()) if source.commit_date else 0
    return commit_place(seconds, source.commit_depth or 0)
