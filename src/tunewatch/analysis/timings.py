"""Verdicts on times that two sides took in turns.

Calls in one process agree far better than processes do, so each pair of processes counts as one
observation: the trimmed mean of the log ratios within it.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# scipy's modules load on first use. They take seconds, and most commands judge no time.
import scipy

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.metric import SLOW_STEP, TURNS_FOR_MEAN

# A pair lists the old and the new side's seconds, turn by turn.
Pair = Sequence[tuple[float, float]]
Timings = Mapping[tuple[Case, str], Sequence[Pair]]

PAIRS_FOR_SAME = 3
PAIRS_FOR_CHANGE = 5
BY_THE_MEAN = "a few slow calls make the difference, so these are the means"
_CLEAR_CHANCE, _MANY = 0.001, 100
# Testing after every pair gives chance several tries: about this many, as they overlap.
_LOOKS = 5
# The means are looked at only when they seem to differ, which gives chance more tries still.
_LOOKS_AT_MEANS = 4
_TRIMMED_SHARE = 0.2
_NEIGHBOURS, _LEAST_GROUPS = 5, 5
# A few groups often agree by luck, so their estimate must be this many times as precise to be used.
_GAIN_BY_GROUPS = 2
_PAIR_PRECISION = 0.3
_SHORTEST = 1e-9
# The same kernels can differ by this much between two processes, however short they are.
_LEAST_DEVICE_SECONDS = 2e-7
# Until a script's pairs show better, two of its processes are taken to differ by this much, and
# its steps by `_USUAL_STEP_SPREAD`. That belief weighs as much as `_WEIGHT_OF_BELIEF` pairs.
_USUAL_SPREAD = {"time": 0.01, "device_time": 0.002}
_USUAL_STEP_SPREAD, _WEIGHT_OF_BELIEF = 0.1, 4
_SPREAD_OF_STEADY_STEPS = {"time": 0.015, "device_time": 0.002}
_LEAST_BUSY_SECONDS, _LEAST_BUSY_SHARE = 0.001, 0.8
# An alarm must hold even on a host whose processes differ by this much.
_WIDE_SPREAD = {"time": 0.03, "device_time": 0.003}


class _Estimate(NamedTuple):
    """An estimate of a log ratio, with its standard error and degrees of freedom."""

    value: float
    error: float
    freedom: int


class _Evidence(NamedTuple):
    """An estimate, and the `chance` of it without a change that matters."""

    estimate: _Estimate
    chance: float
    of_means: bool


class _Rules(NamedTuple):
    """The fewest pairs on which a verdict may rest, and what it takes to judge by the means."""

    for_same: int
    for_change: int
    for_change_of_means: int
    turns_for_mean: int
    least_excess: float


_OF_STEPS = _Rules(PAIRS_FOR_SAME, PAIRS_FOR_CHANGE, PAIRS_FOR_CHANGE, TURNS_FOR_MEAN, 0)
_OF_SCRIPTS = _Rules(1, 2, for_change_of_means=3, turns_for_mean=2, least_excess=0.15)


def is_precise(pair: Pair, threshold: float) -> bool:
    """Say whether more turns in these two processes would add little."""
    return _within(pair).error <= _PAIR_PRECISION * math.log1p(threshold)


def log_ratio_of(pair: Pair) -> float:
    return _within(pair).value


def is_mostly_on_gpu(timings: Timings, case: Case, metric: str) -> bool:
    """Say whether a time is the GPU's, or the GPU is busy for most of it."""
    on_device = timings.get((case, "device_time"))
    if not on_device or metric not in ("time", "device_time"):
        return False
    return _old_level(on_device) >= _LEAST_BUSY_SHARE * _old_level(timings[case, metric])


def has_slow_calls(pairs: Sequence[Pair], threshold: float) -> bool:
    """Say whether one side's mean seems to be raised by calls that the usual ratio leaves out."""
    return _of_means(pairs, math.log1p(threshold), _OF_STEPS) is not None


def judge_timings(timings: Timings, thresholds: Thresholds) -> list[Change]:
    """Judge all times together, so that a larger suite raises no more false alarms."""
    return _judged({k: v if len(v) > 1 else [] for k, v in timings.items()}, thresholds, _OF_STEPS)


def judge_gpu_timings(timings: Timings, thresholds: Thresholds) -> list[Change]:
    """Judge times on a GPU, where a steady step may be `same` on fewer pairs.

    Pairs are costly there, so the interval starts from what is known of processes in general. A
    time that stays open gets that interval too, unless its own pairs give a narrower one.
    """
    rows = {(row.case, row.metric): row for row in judge_timings(timings, thresholds)}
    for key, pairs in timings.items():
        if key in rows and rows[key].verdict is not Verdict.INCONCLUSIVE:
            continue
        limit = _limit(key[1], pairs, thresholds)
        if not _is_steady(timings, *key) or _of_means(pairs, limit, _OF_STEPS):
            continue
        spread = _SPREAD_OF_STEADY_STEPS.get(key[1], _SPREAD_OF_STEADY_STEPS["time"])
        evidence = _Evidence(_across_runs(pairs, spread), chance=1, of_means=False)
        row = _change(*key, pairs, evidence, limit, False, _OF_SCRIPTS)
        if row.verdict is Verdict.SAME or (key in rows and _width(row) < _width(rows[key])):
            rows[key] = row
    return list(rows.values())


def _width(row: Change) -> float:
    return row.interval[1] / row.interval[0] if row.interval else math.inf


def _is_steady(timings: Timings, case: Case, metric: str) -> bool:
    """Say whether a time is long, or is mostly the GPU's, so that the host's noise hardly shows."""
    if _old_level(timings[case, metric]) >= SLOW_STEP:
        return True
    if not is_mostly_on_gpu(timings, case, metric):
        return False
    return _old_level(timings[case, "device_time"]) >= _LEAST_BUSY_SECONDS


def judge_script_timings(timings: Timings, thresholds: Thresholds) -> list[Change]:
    """Judge a script's times, where a pair is costly and has only a few turns."""
    return _judged(timings, thresholds, _OF_SCRIPTS)


def _judged(timings: Timings, thresholds: Thresholds, rules: _Rules) -> list[Change]:
    """Give the verdicts. A time without pairs gets none, but counts towards the suite's size."""
    limits = {key: _limit(key[1], pairs, thresholds) for key, pairs in timings.items() if pairs}
    found = {key: _evidence(key[1], timings[key], limit, rules) for key, limit in limits.items()}
    chances = [found[key].chance if key in found else 1.0 for key in timings]
    adjusted = scipy.stats.false_discovery_control(chances) if chances else []
    return [
        _change(
            *key,
            timings[key],
            found[key],
            limits[key],
            rate <= thresholds.false_discovery_rate,
            rules,
        )
        for key, rate in zip(timings, adjusted, strict=True)
        if key in found
    ]


def _evidence(metric: str, pairs: Sequence[Pair], limit: float, rules: _Rules) -> _Evidence:
    """Estimate the ratio of usual calls, or that of the means if slow calls set it apart."""
    if rules is _OF_SCRIPTS:
        usual = _across_runs(pairs, _USUAL_SPREAD[metric])
        cautious = _across_runs(pairs, _WIDE_SPREAD[metric])
    else:
        usual = cautious = _across(pairs)
    of_usual = _Evidence(usual, _chance(cautious, limit), of_means=False)
    # Whatever slows a call on the GPU shows in its wall time too.
    if metric == "device_time" or (mean := _of_means(pairs, limit, rules)) is None:
        return of_usual
    of_means = _Evidence(mean, min(1, _LOOKS_AT_MEANS * _chance(mean, limit)), of_means=True)
    # Noise in the means must not keep a change of every call from its verdict.
    agrees = abs(usual.value) >= limit and usual.value * mean.value > 0
    is_clearer = of_usual.chance < of_means.chance and of_means.chance > _CLEAR_CHANCE
    return of_usual if agrees and is_clearer else of_means


def _of_means(pairs: Sequence[Pair], limit: float, rules: _Rules) -> _Estimate | None:
    """Estimate the log ratio of the means, if one side seems to have far more slow calls.

    Other work on the machine stalls both sides alike, and gives no reason to look at the means.
    """
    long = [pair for pair in pairs if len(pair) >= rules.turns_for_mean]
    if not (sides := [[*zip(*pair, strict=True)] for pair in long]):
        return None
    less, more = sorted(statistics.median(_excess(own[side]) for own in sides) for side in (0, 1))
    if more - less < max(limit, rules.least_excess, less):
        return None
    totals = [[max(sum(side), _SHORTEST) for side in own] for own in sides]
    ratios = [math.log(new / old) for old, new in totals]
    gaps = [
        [turn[1] / new - turn[0] / old for turn in pair]
        for pair, (old, new) in zip(long, totals, strict=True)
    ]
    # A few stalls may all hit one side by chance, however well the pairs then agree.
    by_chance = sum(map(_chance_in_place, itertools.zip_longest(*gaps)))
    mean, count = statistics.fmean(ratios), len(ratios)
    estimate = _Estimate(mean, math.sqrt(by_chance) / count, _MANY)
    if count > 1 and (between := statistics.stdev(ratios) / math.sqrt(count)) > estimate.error:
        estimate = _Estimate(mean, between, count - 1)
    # With a slow call in every pair, the evidence would have grown at least this fast.
    usual = statistics.fmean(_within(pair).value for pair in long)
    return estimate if abs(mean - usual) >= min(math.sqrt(count) / 2, 2) * estimate.error else None


def _chance_in_place(gaps: Sequence[float | None]) -> float:
    """Return the squares that chance may explain, of each pair's gap in the turn at one place.

    Other work stalls a call anywhere. What enough fresh processes show at one place is their own.
    """
    taken = [gap for gap in gaps if gap is not None]
    if len(taken) < PAIRS_FOR_CHANGE:
        return sum(gap**2 for gap in taken)
    return len(taken) * statistics.variance(taken)


def _excess(seconds: Sequence[float]) -> float:
    """Return the share by which slow calls raise the mean above the median."""
    return max(0, statistics.fmean(seconds) / max(statistics.median(seconds), _SHORTEST) - 1)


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
    evidence: _Evidence,
    limit: float,
    significant: bool,
    rules: _Rules,
) -> Change:
    found, verdict, reason = evidence.estimate, Verdict.INCONCLUSIVE, None
    margin = float(scipy.special.stdtrit(found.freedom, 0.975)) * found.error
    for_change = rules.for_change_of_means if evidence.of_means else rules.for_change
    if significant and abs(found.value) >= limit and len(pairs) >= for_change:
        verdict = Verdict.REGRESSED if found.value > 0 else Verdict.IMPROVED
        reason = BY_THE_MEAN if evidence.of_means else None
    elif abs(found.value) + margin < limit and len(pairs) >= rules.for_same:
        verdict = Verdict.SAME
    else:
        share = f"{100 * math.expm1(limit):.3g}%"
        counted = f"{len(pairs)} pairs do" if len(pairs) > 1 else "1 pair does"
        reason = f"{counted} not show whether it moved by {share}"
    old, ratio = _old_level(pairs), math.exp(found.value)
    if evidence.of_means:
        old = statistics.fmean(turn[0] for pair in pairs for turn in pair)
    interval = [math.exp(found.value - margin), math.exp(found.value + margin)]
    return Change(case, metric, verdict, "s", old, old * ratio, ratio, interval, len(pairs), reason)


def _chance(found: _Estimate, limit: float) -> float:
    """Return the chance that a change of only half the limit would give such a result."""
    excess = (abs(found.value) - limit / 2) / max(found.error, _SHORTEST)
    return min(1.0, _LOOKS * 2 * float(scipy.special.stdtr(found.freedom, -excess)))


def _within(pair: Pair) -> _Estimate:
    """Estimate one pair's log ratio, turn by turn unless many turns have stalled.

    A stall only adds time, so each side's best of a few turns is then the steadier figure.
    """
    by_turn = _of_best(pair, 1)
    by_group = _of_best(pair, max(1, min(_NEIGHBOURS, len(pair) // _LEAST_GROUPS)))
    return by_group if _GAIN_BY_GROUPS * by_group.error < by_turn.error else by_turn


def _of_best(pair: Pair, size: int) -> _Estimate:
    """Estimate a log ratio from each side's best time in each group of `size` turns."""
    groups = (
        zip(*pair[start : start + size], strict=True)
        for start in range(0, len(pair) - size + 1, size)
    )
    return _trimmed([_log_ratio(min(old), min(new)) for old, new in groups])


def _log_ratio(old: float, new: float) -> float:
    return math.log(max(new, _SHORTEST) / max(old, _SHORTEST))


def _across(pairs: Sequence[Pair]) -> _Estimate:
    each = [_within(pair) for pair in pairs]
    found = _trimmed([one.value for one in each])
    # A few pairs may agree by luck, but never better than their own turns allow.
    floor = statistics.median(one.error for one in each) / math.sqrt(len(each))
    return found._replace(error=max(found.error, floor))


def _across_runs(pairs: Sequence[Pair], spread: float) -> _Estimate:
    """Estimate a log ratio from as few as one pair, with what is known of processes in general.

    A pair with more turns is less noisy, and so weighs more.
    """
    each = [
        _of_best(pair, 1)
        if len(pair) > 1
        else _Estimate(_log_ratio(*pair[0]), _USUAL_STEP_SPREAD, 0)
        for pair in pairs
    ]
    values, turns = [one.value for one in each], [*map(len, pairs)]
    # The noise of one turn is pooled over all pairs, as a short pair says little of its own.
    variance_of_turn = statistics.fmean(
        [one.error**2 * count for one, count in zip(each, turns, strict=True)], turns
    )
    weights = [1 / (spread**2 + variance_of_turn / count) for count in turns]
    mean = statistics.fmean(values, weights)
    squares = sum(weight * (x - mean) ** 2 for x, weight in zip(values, weights, strict=True))
    freedom = len(values) - 1 + _WEIGHT_OF_BELIEF
    error = math.sqrt((squares + _WEIGHT_OF_BELIEF) / freedom / sum(weights))
    return _Estimate(mean, error, freedom)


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
