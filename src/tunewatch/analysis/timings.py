"""Verdicts on times that two sides took in turns.

Calls in one process agree far better than processes do, so each pair of processes counts as one
observation: the trimmed mean of the log ratios within it.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# scipy's modules load on first use. They take seconds, and most commands judge no time.
import scipy

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict

# A pair lists the old and the new side's seconds, turn by turn.
Pair = Sequence[tuple[float, float]]
Timings = Mapping[tuple[Case, str], Sequence[Pair]]

PAIRS_FOR_SAME = 3
PAIRS_FOR_CHANGE = 5
# Testing after every pair gives chance several tries: about this many, as they overlap.
_LOOKS = 5
_TRIMMED_SHARE = 0.2
_NEIGHBOURS, _LEAST_GROUPS = 5, 5
_PAIR_PRECISION = 0.3
_SHORTEST = 1e-9
# The same kernels can differ by this much between two processes, however short they are.
_LEAST_DEVICE_SECONDS = 2e-7
# Until a script's pairs show better, two of its processes are taken to differ by this much, and
# its steps by `_USUAL_STEP_SPREAD`. That belief weighs as much as `_WEIGHT_OF_BELIEF` pairs.
_USUAL_SPREAD = {"time": 0.01, "device_time": 0.002}
_USUAL_STEP_SPREAD, _WEIGHT_OF_BELIEF = 0.1, 4
# An alarm must hold even on a host whose processes differ by this much.
_WIDE_SPREAD = {"time": 0.03, "device_time": 0.003}


class _Estimate(NamedTuple):
    """An estimate of a log ratio, with its standard error and degrees of freedom."""

    value: float
    error: float
    freedom: int


class _Pairs(NamedTuple):
    """The fewest pairs on which a verdict may rest."""

    for_same: int
    for_change: int


_RUNS_NEEDED = _Pairs(for_same=1, for_change=2)


def is_precise(pair: Pair, threshold: float) -> bool:
    """Say whether more turns in these two processes would add little."""
    return _within(pair).error <= _PAIR_PRECISION * math.log1p(threshold)


def judge_timings(timings: Timings, thresholds: Thresholds) -> list[Change]:
    """Judge all times together, so that a larger suite raises no more false alarms."""
    estimates = {key: _across(pairs) for key, pairs in timings.items() if len(pairs) > 1}
    return _judged(
        timings, estimates, estimates, thresholds, _Pairs(PAIRS_FOR_SAME, PAIRS_FOR_CHANGE)
    )


def judge_script_timings(timings: Timings, thresholds: Thresholds) -> list[Change]:
    """Judge a script's times, where a pair is costly and has only a few turns."""
    estimates, cautious = (
        {key: _across_runs(pairs, spreads[key[1]]) for key, pairs in timings.items() if pairs}
        for spreads in (_USUAL_SPREAD, _WIDE_SPREAD)
    )
    return _judged(timings, estimates, cautious, thresholds, _RUNS_NEEDED)


def _judged(
    timings: Timings,
    estimates: Mapping[tuple[Case, str], _Estimate],
    cautious: Mapping[tuple[Case, str], _Estimate],
    thresholds: Thresholds,
    needed: _Pairs,
) -> list[Change]:
    """Give the verdicts. A change must be significant by the `cautious` estimates."""
    limits = {key: _limit(key[1], pairs, thresholds) for key, pairs in timings.items()}
    chances = [_chance(cautious[key], limits[key]) if key in cautious else 1.0 for key in timings]
    adjusted = scipy.stats.false_discovery_control(chances) if chances else []
    changes = []
    for (key, pairs), discovery_rate in zip(timings.items(), adjusted, strict=True):
        if key in estimates:
            significant = discovery_rate <= thresholds.false_discovery_rate
            changes.append(_change(*key, pairs, estimates[key], limits[key], significant, needed))
    return changes


def _limit(metric: str, pairs: Sequence[Pair], thresholds: Thresholds) -> float:
    """Return the least log ratio that matters."""
    least = _LEAST_DEVICE_SECONDS if metric == "device_time" else 0
    return math.log1p(max(thresholds.in_pairs(metric), least / max(_old_level(pairs), _SHORTEST)))


def _old_level(pairs: Sequence[Pair]) -> float:
    return statistics.median(turn[0] for pair in pairs for turn in pair)


def _change(
    case: Case,
    metric: str,
    pairs: Sequence[Pair],
    found: _Estimate,
    limit: float,
    significant: bool,
    needed: _Pairs,
) -> Change:
    margin = float(scipy.special.stdtrit(found.freedom, 0.975)) * found.error
    verdict, reason = Verdict.INCONCLUSIVE, None
    if significant and abs(found.value) >= limit and len(pairs) >= needed.for_change:
        verdict = Verdict.REGRESSED if found.value > 0 else Verdict.IMPROVED
    elif abs(found.value) + margin < limit and len(pairs) >= needed.for_same:
        verdict = Verdict.SAME
    else:
        share = f"{100 * math.expm1(limit):.3g}%"
        counted = f"{len(pairs)} pairs do" if len(pairs) > 1 else "1 pair does"
        reason = f"{counted} not show whether it moved by {share}"
    old, ratio = _old_level(pairs), math.exp(found.value)
    interval = [math.exp(found.value - margin), math.exp(found.value + margin)]
    return Change(case, metric, verdict, "s", old, old * ratio, ratio, interval, len(pairs), reason)


def _chance(found: _Estimate, limit: float) -> float:
    """Return the chance that a change of only half the limit would give such a result."""
    excess = (abs(found.value) - limit / 2) / max(found.error, _SHORTEST)
    return min(1.0, _LOOKS * 2 * float(scipy.special.stdtr(found.freedom, -excess)))


def _within(pair: Pair) -> _Estimate:
    """Estimate one pair's log ratio from each side's best of a few turns: noise only adds time."""
    size = max(1, min(_NEIGHBOURS, len(pair) // _LEAST_GROUPS))
    groups = (
        zip(*pair[start : start + size], strict=True)
        for start in range(0, len(pair) - size + 1, size)
    )
    return _trimmed(
        [math.log(max(min(new), _SHORTEST) / max(min(old), _SHORTEST)) for old, new in groups]
    )


def _across(pairs: Sequence[Pair]) -> _Estimate:
    each = [_within(pair) for pair in pairs]
    found = _trimmed([one.value for one in each])
    # A few pairs may agree by luck, but never better than their own turns allow.
    floor = statistics.median(one.error for one in each) / math.sqrt(len(each))
    return found._replace(error=max(found.error, floor))


def _across_runs(pairs: Sequence[Pair], spread: float) -> _Estimate:
    """Estimate a log ratio from as few as one pair, with what is known of processes in general."""
    ratios = [[math.log(max(b, _SHORTEST) / max(a, _SHORTEST)) for a, b in pair] for pair in pairs]
    each = [
        _trimmed(own) if len(own) > 1 else _Estimate(own[0], _USUAL_STEP_SPREAD, 0)
        for own in ratios
    ]
    values = [one.value for one in each]
    believed = spread**2 + statistics.fmean(one.error**2 for one in each)
    squares = len(values) * statistics.pvariance(values) + _WEIGHT_OF_BELIEF * believed
    freedom = len(values) - 1 + _WEIGHT_OF_BELIEF
    return _Estimate(statistics.fmean(values), math.sqrt(squares / freedom / len(values)), freedom)


def _trimmed(values: list[float]) -> _Estimate:
    """Return the trimmed mean, with Yuen's standard error."""
    ordered, cut = sorted(values), int(_TRIMMED_SHARE * len(values))
    kept = ordered[cut : len(ordered) - cut]
    clipped = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(clipped)
    squares = sum((value - centre) ** 2 for value in clipped)
    return _Estimate(
        statistics.fmean(kept), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1
    )
