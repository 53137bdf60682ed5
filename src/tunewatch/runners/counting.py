"""Count cases on two sides. Nothing is timed, so several processes work at once."""

import select
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from tunewatch.core.footprint import Survey
from tunewatch.core.machine import usable_cores
from tunewatch.core.record import Outcome
from tunewatch.runners.fork_server import import_together
from tunewatch.runners.job import StartedJob
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry

# Each lane is one more server on each side, which must have enough cases to pay for its imports.
_CORES_FOR_A_LANE, _CASES_FOR_A_LANE, _MOST_LANES = 4, 4, 4


class Count(NamedTuple):
    """One case on one side, counted."""

    outcome: Outcome
    survey: Survey
    started: datetime


class _Work(NamedTuple):
    side: int
    lane: Target
    entry: Entry
    job: StartedJob
    started: datetime


def count_on_both(
    targets: Sequence[Target], entries: Sequence[Entry]
) -> Iterator[tuple[Entry, list[Count]]]:
    """Yield each case once both sides have counted it. The caller must measure nothing between."""
    moved = {name for target in targets for name in target.own_modules}
    lanes = [_lanes_of(target, len(entries)) for target in targets]
    import_together([lane.server for own in lanes for lane in own])
    waiting, idle = [list(reversed(entries)) for _ in targets], [list(own) for own in lanes]
    counts: dict[Entry, dict[int, Count]] = defaultdict(dict)
    running: list[_Work] = []

    def start_what_can() -> None:
        for side in range(len(targets)):
            while waiting[side] and idle[side]:
                lane, entry = idle[side].pop(), waiting[side].pop()
                job = lane.start_counting(entry, moved)
                running.append(_Work(side, lane, entry, job, datetime.now(UTC)))

    with targets[0].run.holding():
        start_what_can()
        while running:
            running.remove(work := _first_to_end(running))
            ending, own = work.job.ending(), counts[work.entry]
            idle[work.side].append(work.lane)
            start_what_can()
            survey = Survey.from_json((ending.result or {}).get("survey"))
            own[work.side] = Count(work.lane.checked(ending.outcome()), survey, work.started)
            if len(own) == len(targets):
                yield work.entry, [own.pop(side) for side in range(len(targets))]
    for lane in (lane for own in lanes for lane in own[1:]):
        lane.server.close()


def _lanes_of(target: Target, cases: int) -> list[Target]:
    """Return the target, and copies with servers of their own. On a CPU, a job uses every core."""
    device, cores = target.run.device, len(usable_cores())
    most = min(_MOST_LANES, cores // _CORES_FOR_A_LANE, cases // _CASES_FOR_A_LANE)
    others = range(1, most) if device.gpu else ()
    return [target, *(replace(target, server=target.server.on(device, lane)) for lane in others)]


def _first_to_end(running: Sequence[_Work]) -> _Work:
    if unstarted := next((work for work in running if work.job.process is None), None):
        return unstarted
    by_file = {work.job.process.fileno(): work for work in running if work.job.process}
    return by_file[select.select(by_file, [], [])[0][0]]
