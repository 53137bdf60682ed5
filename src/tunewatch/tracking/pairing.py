"""Time cases in more and more pairs of processes, until each has a verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import Pair, Timings, is_precise, judge_timings
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.record import Outcome
from tunewatch.runners.pairs import PairFailed, Pairs
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics

# The servers restart before these pairs, so the five that a change needs span two imports.
_RENEW_AFTER = range(3, 100, 4)

Judge = Callable[[Timings, Thresholds], list[Change]]


class Paired(NamedTuple):
    """The verdicts, the turns that they rest on, and why any case could not be timed further."""

    changes: list[Change]
    timings: Timings
    failures: dict[Case, str]


def time_in_pairs(
    targets: Sequence[Target],
    clocks: Mapping[Entry, list[str]],
    limits: Limits,
    metrics: Metrics = None,
    judge: Judge = judge_timings,
) -> Paired:
    """Give every undecided case one more pair in each round. Judge these `metrics`, or all."""
    old, new = targets
    pairs = Pairs(
        old, new, lambda metric, turns: is_precise(turns, limits.thresholds.in_pairs(metric))
    )
    run, deadline = old.run, time.monotonic() + limits.seconds
    timings: dict[tuple[Case, str], list[Pair]] = {}
    failures: dict[Case, str] = {}
    changes: list[Change] = []
    undecided = list(clocks)
    for number in range(limits.max_pairs):
        if not undecided or time.monotonic() > deadline:
            break
        if number in _RENEW_AFTER:
            pairs.renew()
        title = f"Pair {number + 1} of at most {limits.max_pairs}"
        for entry in run.progress.round(title, undecided):
            if time.monotonic() > deadline:
                break
            case, was_crowded = entry.case, entry.case in pairs.crowded
            try:
                with run.holding():
                    found = pairs.time(case, clocks[entry], run.timeout(entry))
            except PairFailed as failure:
                failures[case] = str(failure)
                continue
            # A verdict rests on one number of threads, so a change of it starts the case again.
            restarted = was_crowded != (case in pairs.crowded)
            for metric, turns in found.items():
                if metrics is None or metric in metrics:
                    earlier = [] if restarted else timings.get((case, metric), [])
                    timings[case, metric] = [*earlier, turns]
        changes = judge(timings, limits.thresholds)
        # A larger family may take back a verdict, so a case can come up again.
        still_open = {change.case for change in changes if change.verdict is Verdict.INCONCLUSIVE}
        closed = ({change.case for change in changes} - still_open) | failures.keys()
        undecided = [entry for entry in clocks if entry.case not in closed]
    changes = [replace(change, one_thread=change.case in pairs.crowded) for change in changes]
    return Paired(changes, timings, failures)


def clocks_for(old: Outcome, new: Outcome, metrics: Metrics) -> list[str]:
    """List the clocks that time these metrics, or all that both outcomes have."""
    if old.status.broken or new.status.broken:
        return []
    timed = {
        name
        for name, measurement in new.metrics.items()
        if name in old.metrics
        and is_timed(name, measurement.unit)
        and (metrics is None or name in metrics)
    }
    # `time` goes first, as the profiler slows later launches.
    clocks = ["time"] if timed - {"device_time"} else []
    if "device_time" in timed:
        methods = {side.metrics["device_time"].details["method"] for side in (old, new)}
        clocks.append("held_stream" if methods == {"held_stream"} else "kernel_sum")
    return clocks
