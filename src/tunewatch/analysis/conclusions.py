"""Give each case one conclusion. Time, memory and correctness decide it, and the rest explains."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tunewatch.analysis.counts import is_timed
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.conclusion import CaseConclusion, Conclusion
from tunewatch.core.metric import METRICS, OF_COMPILER, VARYING
from tunewatch.core.status import Status
from tunewatch.core.units import human, relative

# A cost that is paid once is set against this much training.
_ONCE_IN_SECONDS = 60
_PAID_ONCE = ("first_call_time", "startup_time")
# A case that loses one of these on the new side has not been shown to be as good.
_ESSENTIAL = ("time", "device_time", "peak_memory", "error")
# A reason that begins like this speaks of the whole case, whichever metric's row has it.
_STATUS_ON_A_SIDE = tuple(f"{status} on " for status in Status)
_METHODS = {"time": "time", "timeraw": "time", "mem": "host_memory", "peakmem": "host_memory"}


def conclude(
    changes: Iterable[Change], packages: Mapping[Case, Sequence[str]], small_price: float
) -> list[CaseConclusion]:
    found = []
    for case, rows in rows_by_case(changes).items():
        conclusion, reason = _conclude(rows, small_price)
        is_small = None
        if conclusion is Conclusion.TRADE_OFF:
            is_small = all(
                _price(row, rows) <= small_price for row in _paid(rows, Verdict.REGRESSED)
            )
        found.append(CaseConclusion(case, conclusion, reason, is_small, [*packages.get(case, ())]))
    return found


def rows_by_case(changes: Iterable[Change]) -> dict[Case, list[Change]]:
    by_case = defaultdict(list)
    for row in changes:
        by_case[row.case].append(row)
    return by_case


def rows_that_hold(
    changes: Iterable[Change], cases: Iterable[CaseConclusion], fail_on: Collection[str] | None
) -> list[Change]:
    """List the rows that hold a release. One that only explains does so if `fail_on` names it."""
    accepted = {case.case for case in cases if case.small_price}
    return [
        row
        for row in changes
        if is_alarm(row, fail_on)
        and (
            row.verdict is Verdict.BROKEN
            or (fail_on is not None if only_explains(row) else row.case not in accepted)
        )
    ]


def is_alarm(row: Change, fail_on: Collection[str] | None) -> bool:
    return row.verdict is Verdict.BROKEN or (row.verdict.alarming and counts(row, fail_on))


def counts(row: Change, fail_on: Collection[str] | None) -> bool:
    """Say whether a row's metric is among those that count. None stands for all of them."""
    kind = kind_of_method(row.metric) if row.hand_written else None
    return fail_on is None or row.metric in fail_on or kind in fail_on


def kind_of_method(name: str) -> str | None:
    """Return the metric that a hand-written method counts as, by the beginning of its name."""
    return _METHODS.get(name.partition("_")[0])


def only_explains(row: Change) -> bool:
    return not row.hand_written and row.metric in METRICS and METRICS[row.metric].explains


def doubts(rows: Sequence[Change]) -> list[Change]:
    """List the open rows of one case that could still hide a loss."""
    found = [row for row in _paid(rows, Verdict.INCONCLUSIVE) if _is_deciding(row)]
    if any(is_timed(row.metric, row.unit) for row in rows):
        return found
    # Without a clock, more work is all that there is to go by.
    more_work = (row for row in rows if row.verdict is Verdict.REGRESSED and only_explains(row))
    return found + [row for row in more_work if row.metric != "saved_memory"]


def is_bounded(row: Change, small_price: float) -> bool:
    """Say whether an open time is known to have lost a small price at worst."""
    if not (row.interval and row.pairs):
        return False
    # For a method, higher may be better.
    worst = row.interval[1] if row.unit == "s" else max(row.interval[1], 1 / row.interval[0])
    return worst <= 1 + small_price


def describe_doubt(row: Change) -> str:
    if row.verdict is Verdict.REGRESSED:
        return f"{row.metric} {relative(row.ratio)}, and there is no time to say what that costs"
    if row.interval and row.pairs:
        return f"{row.metric} lies between {' and '.join(map(relative, row.interval))}"
    names_status = (row.reason or "").startswith(_STATUS_ON_A_SIDE)
    is_whole = row.metric == "status" or names_status or row.old is None or row.new is None
    return str(row.reason) if is_whole and not row.numerics else f"{row.metric}: {row.reason}"


def _conclude(rows: Sequence[Change], small_price: float) -> tuple[Conclusion, str]:
    if broken := next((row for row in rows if row.verdict is Verdict.BROKEN), None):
        return Conclusion.WORSE, f"it is {broken.reason}"
    if changed := next((row for row in rows if row.verdict is Verdict.CHANGED), None):
        return Conclusion.CHANGED, str(changed.reason)
    gains, losses = (_paid(rows, each) for each in (Verdict.IMPROVED, Verdict.REGRESSED))
    # A quicker first call, say, does not make up for slower steps.
    if losses and any(row.metric not in (*VARYING, *OF_COMPILER) for row in gains):
        return Conclusion.TRADE_OFF, f"{_listed(gains)}, for {_listed(losses)}"
    if losses:
        return Conclusion.WORSE, _listed(losses)
    if open_rows := [row for row in doubts(rows) if not (gains and is_bounded(row, small_price))]:
        return Conclusion.UNKNOWN, describe_doubt(open_rows[0])
    if gains:
        return Conclusion.BETTER, _listed(gains)
    if not (same := _paid(rows, Verdict.SAME)):
        return Conclusion.UNKNOWN, rows[0].reason or "neither its time nor its memory was judged"
    if len(rows) == 1 and same[0].metric == "error":
        return Conclusion.SAME, same[0].reason or "it passes its check on both sides"
    basis = next((row.reason for row in same if is_timed(row.metric, row.unit)), None)
    if basis or any(row.hand_written for row in same):
        return Conclusion.SAME, basis or "no method moved"
    has_time = any(is_timed(row.metric, row.unit) for row in same)
    return (
        Conclusion.SAME,
        "neither time nor memory moved"
        if has_time
        else "its counts did not move, and it has no time",
    )


def _paid(rows: Sequence[Change], verdict: Verdict) -> list[Change]:
    return [row for row in rows if row.verdict is verdict and not only_explains(row)]


def _is_deciding(row: Change) -> bool:
    if row.hand_written:
        return not row.metric.startswith("peakmem_")
    if (row.reason or "").startswith("absent on"):
        return row.new is None and row.metric in _ESSENTIAL
    return True


def _price(loss: Change, rows: Sequence[Change]) -> float:
    """Return a loss as a share of what the user paid before."""
    if loss.metric in OF_COMPILER:
        return 0.0
    old, more = loss.old or 0, abs((loss.new or 0) - (loss.old or 0))
    if loss.metric in _PAID_ONCE:
        old = max(old, _ONCE_IN_SECONDS)
    elif loss.metric == "peak_memory":
        old = max([old, *(row.old or 0 for row in rows if row.metric == "total_memory")])
    # A leak has no bound.
    return more / abs(old) if old and loss.metric != "memory_growth" else math.inf


def _listed(rows: Sequence[Change]) -> str:
    """List the moves. The total is left out where the peak, which is part of it, moved too."""
    has_peak = any(row.metric == "peak_memory" for row in rows)
    shown = (row for row in rows if not (has_peak and row.metric == "total_memory"))
    return ", ".join(map(_move, sorted(shown, key=lambda row: not is_timed(row.metric, row.unit))))


def _move(row: Change) -> str:
    more = (row.new or 0) - (row.old or 0)
    amount = f"{'+' if more > 0 else '-'}{human(abs(more), row.unit)}"
    if row.ratio is None or row.metric in (*OF_COMPILER, *_PAID_ONCE):
        return f"{row.metric} {amount}"
    return f"{row.metric} {relative(row.ratio)}" + (f" ({amount})" if row.unit == "bytes" else "")
