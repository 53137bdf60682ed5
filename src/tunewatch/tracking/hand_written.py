"""Verdicts on hand-written asv methods. They cannot take turns, so whole runs of them do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunewatch.analysis.layouts import heeding_layouts, is_within_reach
from tunewatch.analysis.rounds import Round, judge_rounds
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import judge_timings
from tunewatch.core.change import NOT_REPEATED, UNCONFIRMED, Change, Verdict
from tunewatch.core.record import Record
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.fork_server import close_together, import_together
from tunewatch.runners.hand_written import measure_methods, packages_used_by
from tunewatch.runners.order import either_order
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry, Selection
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.ledger import Judged, versions_of

_MOSTLY_IMPORTS = "the host's peak memory is mostly imports"
_ROUNDS_AN_IMPORT = 3


class MethodRounds:
    """The rounds of a selection's methods. Each round runs every undecided one on both sides."""

    def __init__(self, targets: Sequence[Target], selection: Selection, limits: Limits) -> None:
        self._targets, self._selection, self._limits = targets, selection, limits
        self._rounds: dict[Entry, list[Round]] = defaultdict(list)
        # These number the import of each round, and the present one.
        self._imports: list[int] = []
        self._import = 0
        self.first_records: list[list[Record]] = []

    def one_by_one(self) -> Iterator[tuple[Entry, Judged, bool]]:
        """Yield each undecided method after each round, and whether its verdict is final."""
        undecided = self._selection.entries
        packages = packages_used_by(self._targets[1], self._selection)
        while undecided:
            self._take_round(undecided)
            changes = judge_methods(self._rounds, self._limits.thresholds, self._imports)
            judged_now, undecided = undecided, []
            for entry in judged_now:
                rounds, change = self._rounds[entry], changes[entry]
                if is_open := _needs_more(change) and len(rounds) < self._limits.max_pairs:
                    undecided.append(entry)
                yield entry, Judged([change], packages[entry], versions_of(rounds)), not is_open
            if self._needs_import([changes[entry] for entry in undecided]):
                self._import_afresh()

    def _needs_import(self, open_rows: Sequence[Change]) -> bool:
        if self._imports.count(self._import) < _ROUNDS_AN_IMPORT:
            return False
        threshold_of = self._limits.thresholds.in_pairs
        return any(
            row.pairs and is_within_reach(row, threshold_of(row.metric)) for row in open_rows
        )

    def _import_afresh(self) -> None:
        self._targets[0].run.progress.say("Importing afresh, for the undecided methods")
        servers = [target.server for target in self._targets]
        close_together(servers)
        import_together(servers)
        self._import += 1

    def _take_round(self, entries: list[Entry]) -> None:
        measured, selection = {}, self._selection.narrowed(entries)
        for side in either_order():
            check_deadline(self._limits.deadline)
            measured[side] = measure_methods(self._targets[side], selection, bool(self._rounds))
        records = [measured[0], measured[1]]
        self._imports.append(self._import)
        self.first_records = self.first_records or records
        last = [{(r.case, r.method): r.outcome for r in own} for own in records]
        for entry in entries:
            self._rounds[entry].append([own[entry.case, entry.method] for own in last])


def judge_methods(
    rounds: dict[Entry, list[Round]], thresholds: Thresholds, imports: Sequence[int] = ()
) -> dict[Entry, Change]:
    """Judge each method. One whose values vary from round to round is judged as a time is.

    `imports` numbers the import of each round, if any rounds share one.
    """
    changes, varying = {}, {}
    for entry, own in rounds.items():
        name = str(entry.method)
        rows = judge_rounds(entry.case, own, thresholds)
        # If it broke only once, that is the last row, and the method stays open.
        change = replace(rows[-1], metric=name, hand_written=True)
        values = [
            (old.metrics[name].value, new.metrics[name].value)
            for old, new in own
            if name in old.metrics and name in new.metrics
        ]
        if len(values) == len(own):
            if name.startswith("peakmem_"):
                change = change.left_open(_MOSTLY_IMPORTS)
            elif len(own) < 2:
                change = change.left_open(UNCONFIRMED)
            elif len(set(values)) > 1 and min(map(min, values)) > 0:
                # A run gives one value, which stands for all of a pair's turns.
                varying[entry.case, name] = entry, [[each, each] for each in values]
            elif len(set(values)) > 1 and change.verdict.is_change:
                change = change.left_open(NOT_REPEATED)
        changes[entry] = change
    for found in judge_timings({key: pairs for key, (_, pairs) in varying.items()}, thresholds):
        entry, pairs = varying[found.case, found.metric]
        if imports:
            threshold = thresholds.in_pairs(found.metric)
            found = heeding_layouts(found, pairs, imports[: len(pairs)], threshold)
        reading = rounds[entry][0][1].metrics[found.metric]
        verdict = found.verdict.opposite if reading.higher_is_better else found.verdict
        changes[entry] = replace(found, verdict=verdict, unit=reading.unit, hand_written=True)
    return changes


def _needs_more(change: Change) -> bool:
    has_values = change.old is not None and change.new is not None
    is_open = change.verdict is Verdict.INCONCLUSIVE and change.reason != _MOSTLY_IMPORTS
    return is_open and (has_values or change.reason == UNCONFIRMED)
