"""Run untimed jobs on two sides in several lanes at once. A lane has a server for each side."""

import select
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from tunewatch.core.machine import usable_cores
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.fork_server import import_together
from tunewatch.runners.job import Ending, StartedJob
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry

_MOST_JOBS, _LANES_FOR_A_CASE = 16, 5
# On a CPU a job uses every core. A second lane only fills the waits for a compiler.
_CASES_FOR_TWO_LANES = 40
# A task that finds the GPU full is tried this often among others, each time with new neighbours.
_TRIES_AMONG_OTHERS = 3

Lane = Sequence[Target]


class Task(NamedTuple):
    """A case, and the function that starts its job on one side."""

    entry: Entry
    start: Callable[[Target], StartedJob]


class Done(NamedTuple):
    """One case's job on one side."""

    outcome: Outcome
    ending: Ending
    started: datetime

    @property
    def needs_room(self) -> bool:
        """Whether the job should run again, alone. One that timed out is too slow for that."""
        return self.outcome.may_be_crowded_out and self.outcome.status is not Status.TIMEOUT


def lanes_of(targets: Sequence[Target], cases: int) -> list[Lane]:
    """Return the targets, and as many copies with servers of their own as these cases pay for."""
    device = targets[0].run.device
    if device.gpu:
        count = min(min(_MOST_JOBS, len(usable_cores())) // len(targets), _LANES_FOR_A_CASE * cases)
    else:
        count = 2 if cases >= _CASES_FOR_TWO_LANES else 1
    copies = (
        [replace(target, server=target.server.on(device, lane)) for target in targets]
        for lane in range(1, count)
    )
    return [targets, *copies]


def import_lanes(lanes: Sequence[Lane], entries: Sequence[Entry]) -> None:
    """Have every lane ready for these entries, so that no import disturbs a timing."""
    targets = [target for lane in lanes for target in lane]
    import_together([server for target in targets for server in target.servers_of(entries)])


def run_in_lanes(lanes: Sequence[Lane], queue: deque[Task]) -> Iterator[tuple[Task, list[Done]]]:
    """Yield each task once both sides have done it.

    Between two of them the caller may add to the queue, and must time nothing.
    """
    while queue:
        crowded_out, tries = [], Counter[Task]()
        with lanes[0][0].run.holding():
            import_lanes(lanes, [task.entry for task in queue])
            for task, sides in _at_once(lanes, queue):
                tries[task] += 1
                may_try_again = len(lanes) > 2 and tries[task] < _TRIES_AMONG_OTHERS
                if not any(done.needs_room for done in sides):
                    yield task, sides
                elif may_try_again and _found_no_room(sides):
                    queue.insert(len(lanes), task)
                else:
                    crowded_out.append((task, sides))
            for task, sides in crowded_out:
                for side, target in enumerate(lanes[0]):
                    if sides[side].needs_room:
                        (sides[side],) = _Work([target], task).finish()
                yield task, sides


def _found_no_room(sides: Sequence[Done]) -> bool:
    """Say whether a full GPU is the likely cause. CUDA's libraries then fail in many ways."""
    is_said = any(done.outcome.status is Status.OUT_OF_MEMORY for done in sides)
    return is_said or all(done.needs_room for done in sides)


class _Work:
    """One task's jobs in a lane. They start together, so both sides meet the same conditions."""

    def __init__(self, lane: Lane, task: Task) -> None:
        self.lane, self.task, self._started = lane, task, datetime.now(UTC)
        self.jobs = [task.start(target) for target in lane]
        self.running = [job.process for job in self.jobs if job.process]

    def finish(self) -> list[Done]:
        endings = [job.ending() for job in self.jobs]
        return [
            Done(target.stack.checked(ending.outcome()), ending, self._started)
            for target, ending in zip(self.lane, endings, strict=True)
        ]


def _at_once(lanes: Sequence[Lane], queue: deque[Task]) -> Iterator[tuple[Task, list[Done]]]:
    idle, works = list(reversed(lanes)), list[_Work]()
    while queue or works:
        while queue and idle:
            works.append(_Work(idle.pop(), queue.popleft()))
        works.remove(work := _first_to_end(works))
        idle.append(work.lane)
        yield work.task, work.finish()


def _first_to_end(works: Sequence[_Work]) -> _Work:
    while all(work.running for work in works):
        ended = select.select([process for work in works for process in work.running], [], [])[0]
        for work in works:
            work.running = [process for process in work.running if process not in ended]
    return next(work for work in works if not work.running)
