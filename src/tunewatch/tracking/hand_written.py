"""Verdicts on hand-written asv methods. They cannot take turns, so whole runs of them do."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from tunewatch.analysis.counts import judge_outcomes
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import judge_timings
from tunewatch.core.case import Case
from tunewatch.core.change import NOT_REPEATED, Change, Verdict
from tunewatch.core.record import Outcome, Record
from tunewatch.runners.order import either_order

MethodOfCase = tuple[Case, str]
Round = tuple[Outcome, Outcome]
# This function measures the given methods on the old (0) or the new (1) side.
Measure = Callable[[int, list[MethodOfCase]], list[Record]]


def judge_hand_written(
    first: Sequence[list[Record]],
    measure: Measure,
    thresholds: Thresholds,
    most_rounds: int,
    deadline: float,
) -> list[Change]:
    """Judge the methods from each side's `first` records, and measure the undecided ones again."""
    rounds: dict[MethodOfCase, list[Round]] = defaultdict(list)
    records = list(first)
    while True:
        old, new = ({(r.case, r.method): r.outcome for r in side if r.method} for side in records)
        for method in (each for each in old if each in new):
            rounds[method].append((old[method], new[method]))
        changes = _judged(rounds, thresholds)
        undecided = [
            method
            for method, change in changes.items()
            if _needs_more(change, rounds[method]) and len(rounds[method]) < most_rounds
        ]
        if not undecided or not (old and new) or time.monotonic() > deadline:
            return [replace(each, hand_written=True) for each in changes.values()]
        for side in either_order():
            records[side] = measure(side, undecided)


def _needs_more(change: Change, rounds: list[Round]) -> bool:
    if change.metric.startswith("peakmem_") and change.old is not None and change.new is not None:
        return False
    ran = change.old is not None and change.new is not None
    return change.verdict is Verdict.INCONCLUSIVE and (ran or len(rounds) < 2)


def _judged(
    rounds: dict[MethodOfCase, list[Round]], thresholds: Thresholds
) -> dict[MethodOfCase, Change]:
    changes, varying = {}, {}
    for (case, name), outcomes in rounds.items():
        rows = [judge_outcomes(case, *each, thresholds)[0] for each in outcomes]
        values = [(row.old or 0, row.new or 0) for row in rows]
        change = replace(rows[0], metric=name)
        repeated = len(rows) > 1 and len({(row.verdict, row.old, row.new) for row in rows}) == 1
        if name.startswith("peakmem_") and change.verdict is not Verdict.BROKEN:
            change = change.left_open("the host's peak memory is mostly imports")
        elif len(set(values)) > 1 and min(map(min, values)) > 0:
            # A run gives one value, which stands for all of a pair's turns.
            varying[case, name] = [[each, each] for each in values]
        elif change.verdict is not Verdict.INCONCLUSIVE and not repeated:
            change = change.left_open(NOT_REPEATED)
        changes[case, name] = change
    for found in judge_timings(varying, thresholds):
        method = found.case, found.metric
        reading = rounds[method][0][1].metrics[found.metric]
        verdict = found.verdict.opposite if reading.higher_is_better else found.verdict
        changes[method] = replace(found, verdict=verdict, unit=reading.unit)
    return changes
