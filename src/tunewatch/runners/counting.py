"""Count cases on two sides. Nothing is timed, so several processes work at once."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tunewatch.core.footprint import Survey
from tunewatch.core.record import Outcome
from tunewatch.runners.lanes import Done, Lane, run_in_lanes
from tunewatch.suite.selection import Entry


class Count(NamedTuple):
    """One case on one side, counted."""

    outcome: Outcome
    survey: Survey
    started: datetime


def count_on_both(
    lanes: Sequence[Lane], entries: Sequence[Entry]
) -> Iterator[tuple[Entry, list[Count]]]:
    """Yield each case once both sides have counted it. The caller must time nothing between."""
    moved = {name for target in lanes[0] for name in target.own_modules}
    for entry, sides in run_in_lanes(
        lanes, entries, lambda target, entry: target.start_counting(entry, moved)
    ):
        yield entry, [*map(_count, sides)]


def _count(done: Done) -> Count:
    survey = Survey.from_json((done.ending.result or {}).get("survey"))
    return Count(done.outcome, survey, done.started)
