"""Judge energy as time times power. The time comes from pairs, and the power from rounds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis.rounds import Round
from tunewatch.core.change import UNCONFIRMED, Change, Verdict
from tunewatch.core.metric import POWER_NOT_READ

# One reading of the card's power is this uncertain, as a factor.
_POWER_MARGIN = 1.03
# A change of power beyond this factor must show in a second round.
_NOTABLE_POWER = 1.05


def judge_energy_by_times(time: Change, device_time: Change | None, threshold: float) -> Change:
    """Judge the energy of equal kernels. It follows the time spent idle and the time at work."""
    intervals = [time.interval, device_time.interval if device_time else None]
    bounds = (ratio for interval in intervals for ratio in interval or [math.inf])
    if all(abs(math.log(ratio)) < math.log1p(threshold) for ratio in bounds):
        reason = f"it launches the same kernels, and neither of its times moved by {threshold:.0%}"
        return Change(time.case, "energy", Verdict.SAME, "J", reason=reason)
    return Change(time.case, "energy", Verdict.INCONCLUSIVE, "J", reason=POWER_NOT_READ)


def needs_second_reading(rounds: Sequence[Round], time: Change, threshold: float) -> bool:
    """Say whether the energy seems to have changed, and that rests on one reading of power."""
    powers = _power_ratios(rounds)
    if len(powers) != 1:
        return False
    (power_ratio,) = powers
    # A time that has no ratio yet is taken to be unchanged.
    time_ratio = time.ratio or 1
    energy_ratio = power_ratio * time_ratio
    has_power_moved = max(power_ratio, 1 / power_ratio) > _NOTABLE_POWER
    has_energy_moved = abs(math.log(energy_ratio)) >= math.log1p(threshold)
    return has_power_moved and has_energy_moved


def judge_energy(row: Change, time: Change, rounds: Sequence[Round], threshold: float) -> Change:
    """Decide the energy `row`, which has one reading of each side, from the verdict on `time`."""
    if not ((powers := _power_ratios(rounds)) and time.ratio and time.interval and row.old):
        return row
    ratio = time.ratio * statistics.median(powers)
    low = time.interval[0] * min(powers) / _POWER_MARGIN
    high = time.interval[1] * max(powers) * _POWER_MARGIN
    row = replace(row, new=row.old * ratio, ratio=ratio, interval=[low, high], pairs=time.pairs)
    limit, nearest = math.log1p(threshold), max(math.log(low), -math.log(high))
    if max(math.log(high), -math.log(low)) < limit:
        return replace(row, verdict=Verdict.SAME, reason=None)
    if time.verdict is Verdict.INCONCLUSIVE or abs(math.log(ratio)) < limit or nearest < limit / 2:
        return replace(row, reason=f"its time and power do not show a move of {threshold:.0%}")
    if needs_second_reading(rounds, time, threshold):
        return row.left_open(UNCONFIRMED)
    return replace(row, verdict=Verdict.REGRESSED if ratio > 1 else Verdict.IMPROVED, reason=None)


def _power_ratios(rounds: Sequence[Round]) -> list[float]:
    readings = ([side.metrics.get("energy") for side in each] for each in rounds)
    return [
        new.details["mean_watts"] / old.details["mean_watts"]
        for old, new in readings
        if old and new
    ]
