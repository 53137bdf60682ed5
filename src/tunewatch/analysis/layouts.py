"""Hold back a verdict on wall time that the layout of memory could explain.

Each import puts the libraries at random addresses, and its forks all keep them. On some CPUs, one
layout in five makes the same code several percent slower. More pairs from that import only repeat
the error, so a verdict that is this close must hold in further imports.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis.timings import BY_THE_MEAN, Pair, log_ratio_of
from tunewatch.core.change import Change, Verdict

# An odd layout is taken to shift a log ratio by an amount between these two.
_LEAST_SHIFT, _LARGEST_SHIFT = 0.025, 0.09
# One import is enough for a change this large. Half of it would take four times as many.
_SURE_CHANGE = 0.13
_MOST_IMPORTS = 5
_IN_DOUBT = "too few imports agree to rule out that it is the layout of memory"


def can_hide_change(threshold: float, ratio: float = 1) -> bool:
    """Say whether a layout could make a change of this threshold look like `ratio`."""
    return abs(math.log(ratio)) + _LARGEST_SHIFT >= math.log1p(threshold)


def heeding_layouts(
    row: Change, pairs: Sequence[Pair], imports: Sequence[int], threshold: float
) -> Change:
    """Return the row, or leave it open if its imports are too few. Each pair has its import."""
    if row.ratio is None or row.verdict is Verdict.INCONCLUSIVE or row.reason == BY_THE_MEAN:
        return row
    if row.verdict is Verdict.SAME:
        is_sure = len(set(imports)) > 1 or not can_hide_change(threshold, row.ratio)
    else:
        is_sure = _is_shown_by_enough(math.log(row.ratio), pairs, imports)
    return row if is_sure else replace(row, verdict=Verdict.INCONCLUSIVE, reason=_IN_DOUBT)


def is_within_reach(row: Change, threshold: float) -> bool:
    """Say whether another layout could give this row another verdict."""
    if row.ratio is None or abs(math.log(row.ratio)) >= _SURE_CHANGE:
        return False
    return can_hide_change(threshold, row.ratio)


def awaits_imports(row: Change) -> bool:
    return row.reason == _IN_DOUBT


def imports_disagree(pairs: Sequence[Pair], imports: Sequence[int]) -> bool:
    """Say whether all pairs of one import lie above all of another's, and not just barely."""
    groups = [own for own in _by_import(pairs, imports) if len(own) > 1]
    return any(
        min(high) > max(low) and statistics.median(high) - statistics.median(low) > _LEAST_SHIFT
        for low, high in itertools.permutations(groups, 2)
    )


def _is_shown_by_enough(change: float, pairs: Sequence[Pair], imports: Sequence[int]) -> bool:
    """Count the imports that show at least half of the change, less those that do not."""
    if abs(change) >= _SURE_CHANGE:
        return True
    shares = [statistics.median(own) / change for own in _by_import(pairs, imports)]
    lead = sum(1 if share >= 0.5 else -1 for share in shares)
    return lead >= min((_SURE_CHANGE / change) ** 2, _MOST_IMPORTS)


def _by_import(pairs: Sequence[Pair], imports: Sequence[int]) -> list[list[float]]:
    """Return the log ratios of each import's pairs."""
    ratios = defaultdict(list)
    for number, pair in zip(imports, pairs, strict=True):
        ratios[number].append(log_ratio_of(pair))
    return [*ratios.values()]
