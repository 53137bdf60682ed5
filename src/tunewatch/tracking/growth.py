"""Confirm a change of `memory_growth`. It varies, but other jobs do not disturb it."""

from dataclasses import replace

from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.counting import Count

METRIC = "memory_growth"
# A change must show in this many counts.
AGREEING_COUNTS = 5
# If the counts disagree, each side's best may still come to agree within this many.
MOST_COUNTS = 9


def with_new_growth(first: Count, again: Count) -> Outcome:
    """Return the first outcome with only the growth that was counted again, unless that failed."""
    if again.outcome.status is not Status.OK:
        return again.outcome
    return replace(first.outcome, metrics={METRIC: again.outcome.metrics[METRIC]})
