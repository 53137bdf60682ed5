"""Decide when a case may stay undecided, since more pairs would add little."""

from tunewatch.analysis.conclusions import is_bounded
from tunewatch.analysis.timings import PAIRS_FOR_CHANGE, PAIRS_FOR_SAME
from tunewatch.core.change import Change
from tunewatch.core.metric import SLOW_STEP
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.paired import Paired, ToTime

# No number of pairs decides a change of just the threshold, so a bound this tight has to do.
_WORST_IN_THRESHOLDS = 1.5
# A step hardly uses the GPU if it keeps it busy for less than this share of its time.
_IDLE_SHARE = 0.03


def rules_out_loss(own: Paired, limits: Limits) -> bool:
    return all(is_bounded(row, limits.thresholds.in_pairs(row.metric)) for row in own.open_rows)


def may_leave_device_time(own: Paired, limits: Limits) -> bool:
    """Say whether a slow step hardly uses the GPU, and its open `device_time` shows no change."""
    rows = {row.metric: row for row in own.changes}
    wall, device = rows.get("time"), rows.get("device_time")
    if not (wall and wall.old and device and device.old and device.interval):
        return False
    if device not in own.open_rows or len(own.turns["device_time"]) < PAIRS_FOR_SAME:
        return False
    is_idle = wall.old >= SLOW_STEP and device.old < _IDLE_SHARE * wall.old
    shows_no_change = device.interval[0] <= 1 <= device.interval[1]
    return is_idle and shows_no_change and is_bounded(device, limits.small_price)


def may_rest(entry: Entry, case: ToTime, own: Paired, limits: Limits) -> bool:
    """Say whether the open times show no change, and no large loss."""
    rows, threshold_of = own.open_rows, limits.thresholds.in_pairs
    if may_leave_device_time(own, limits):
        rows = [row for row in rows if row.metric != "device_time"]
        if not rows:
            return True
    if own.awaits_imports or any(row.metric == "device_time" for row in rows):
        return False
    if not all(is_bounded(row, limits.small_price) for row in rows):
        return False
    # A clear gain goes on to its verdict.
    if any(row.interval and row.interval[1] < 1 - threshold_of(row.metric) for row in rows):
        return False
    is_near = all((row.ratio or 1) - 1 < threshold_of(row.metric) / 2 for row in rows)
    # A slow step's pairs are costly, and two more will hardly decide a time that is not near.
    has_tried = own.pairs >= PAIRS_FOR_CHANGE or (case.is_slow and not is_near)
    if has_tried and all(_is_just_short(row, threshold_of(row.metric)) for row in rows):
        return True
    if entry.is_screened:
        return is_near or all(row.interval and row.interval[0] <= 1 for row in rows)
    return is_near and case.has_equal_work


def _is_just_short(row: Change, threshold: float) -> bool:
    """Say whether a time has moved by less than the threshold, and at worst by little more."""
    if not (row.ratio and row.interval):
        return False
    return abs(row.ratio - 1) < threshold and row.interval[1] - 1 < _WORST_IN_THRESHOLDS * threshold
