"""Count cases on two sides. Nothing is timed, so several processes work at once."""

import select
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

from tunewatch.core.footprint import Survey
from tunewatch.core.machine import usable_cores
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.fork_server import import_together
from tunewatch.runners.job import StartedJob
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry

# Each lane is one more server on each side, which must have enough cases to pay for its imports.
_CORES_FOR_A_LANE, _CASES_FOR_A_LANE, _MOST_LANES = 4, 4, 4
# Another job may have had the memory or a port, so such a case is counted again, alone.
_MAY_NEED_ROOM = (Status.OUT_OF_MEMORY, Status.FAILED)


class Count(NamedTuple):
    """One case on one side, counted."""

    outcome: Outcome
    survey: Survey
    started: datetime


class _Work(NamedTuple):
    side: int
    lane: Target
    entry: Entry
    started: datetime
    job: StartedJob

    @classmethod
    def start(cls, side: int, lane: Target, entry: Entry, moved: Collection[str]) -> Self:
        return cls(side, lane, entry, datetime.now(UTC), lane.start_counting(entry, moved))

    def counted(self) -> Count:
        ending = self.job.ending()
        survey = Survey.from_json((ending.result or {}).get("survey"))
        return Count(self.lane.stack.checked(ending.outcome()), survey, self.started)


def count_on_both(
    targets: Sequence[Target], entries: Sequence[Entry]
) -> Iterator[tuple[Entry, list[Count]]]:
    """Yield each case once both sides have counted it. The caller must measure nothing between."""
    moved = {name for target in targets for name in target.own_modules}
    crowded_out = {}
    with targets[0].run.holding():
        for entry, counts in _count_at_once(targets, entries, moved):
            if any(count.outcome.status in _MAY_NEED_ROOM for count in counts):
                crowded_out[entry] = counts
            else:
                yield entry, counts
        for entry, counts in crowded_out.items():
            for side, target in enumerate(targets):
                if counts[side].outcome.status in _MAY_NEED_ROOM:
                    counts[side] = _Work.start(side, target, entry, moved).counted()
            yield entry, counts


def _count_at_once(
    targets: Sequence[Target], entries: Sequence[Entry], moved: Collection[str]
) -> Iterator[tuple[Entry, list[Count]]]:
    lanes = [_lanes_of(target, len(entries)) for target in targets]
    import_together([lane.server for own in lanes for lane in own])
    waiting, idle = [list(reversed(entries)) for _ in targets], [list(own) for own in lanes]
    counts: dict[Entry, dict[int, Count]] = defaultdict(dict)
    running: list[_Work] = []

    def start_what_can() -> None:
        for side in range(len(targets)):
            while waiting[side] and idle[side]:
                running.append(_Work.start(side, idle[side].pop(), waiting[side].pop(), moved))

    start_what_can()
    while running:
        running.remove(work := _first_to_end(running))
        own = counts[work.entry]
        own[work.side] = work.counted()
        idle[work.side].append(work.lane)
        start_what_can()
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
