"""Take pairs of `Step`s. Each pair of a case comes from a different import.

On a GPU, a wave of pairs is built at once, and the pairs are then timed one after the other.
"""

import functools
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.energy import needs_second_reading
from tunewatch.analysis.rounds import Round
from tunewatch.analysis.timings import LEAST_PAIRS, turns_for_precision
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.core.stopping import check_deadline
from tunewatch.runners.counting import Count
from tunewatch.runners.fork_server import close_together
from tunewatch.runners.lanes import Lane, cases_at_once, widened
from tunewatch.runners.neighbours import free_memory_on
from tunewatch.runners.pairs import Order, Pace, Taken, take_apart, take_together
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits, Metrics
from tunewatch.tracking.timing.scheduler import Pair, Request

# Each process has a CUDA context of about this size, which torch's allocator does not count.
_CONTEXT_BYTES = 1 << 30
# A wave may use this share of the GPU's free memory. Building needs more memory than a call.
_USABLE_MEMORY = 0.85
# The new side is `broken` after this many failures in pairs, with none on the old side. If both
# sides were equally flaky, that would happen once in 32 times.
_FAILURES_FOR_BROKEN = 5


@dataclass
class TimedStep:
    """The state of one `Step` that is being timed.

    device_clock: the method by which `device_time` is measured.
    memory: the GPU memory of both sides together, or None if the case must be built alone.
    autotunes: whether the first pair must fill the caches of compiled and tuned kernels.
    has_one_stream: whether both sides run all their work on one CUDA stream.
    is_unrecorded: whether no record has the step's times, so that the first pair must take them.
    earlier_pairs: the number of pairs that an unfinished comparison has taken.
    fresh_lanes: the lanes whose current imports have not given this case a pair.
    is_too_large: whether the sides do not fit in memory together, and run one after the other.
    """

    metrics: Collection[str]
    device_clock: str = "kernel_sum"
    memory: float | None = None
    autotunes: bool = False
    has_one_stream: bool = False
    is_unrecorded: bool = False
    pace: Pace = field(default_factory=Pace)
    taken: list[Taken] = field(default_factory=list)
    earlier_pairs: int = 0
    fresh_lanes: list[int] = field(default_factory=list)
    failures_of_new: int = 0
    is_too_large: bool = False

    @property
    def own_times(self) -> list[Round]:
        """Both sides' times and energy as `run` measures them, from each pair that took them."""
        return [[own.alone[0], own.alone[1]] for own in self.taken if len(own.alone) == 2]

    @property
    def lacks_cache(self) -> bool:
        return bool(self.memory and self.autotunes and not self.taken)

    def times_alone(self) -> bool:
        return self.is_unrecorded and (not self.own_times or needs_second_reading(self.own_times))

    def turns_wanted(self, threshold: float) -> int:
        pairs = [turns for own in self.taken if (turns := own.turns.get("time"))]
        return turns_for_precision(pairs, threshold)


def step_of_outcomes(old: Outcome, new: Outcome, metrics: Metrics) -> TimedStep:
    """Return a step that times those of `metrics` that both outcomes have. None means all."""
    timed = [
        name
        for name, measurement in new.metrics.items()
        if name in old.metrics
        and is_timed(name, measurement.unit)
        and (metrics is None or name in metrics)
    ]
    on_device = [side.metrics["device_time"] for side in (old, new) if "device_time" in timed]
    is_held = all(each.details["method"] == "held_stream" for each in on_device)
    return TimedStep(timed, "held_stream" if is_held else "kernel_sum")


def memory_of_pair(counts: Sequence[Count]) -> float | None:
    """Return the GPU memory of a pair, or None if the case must be built alone."""
    reserved = [count.outcome.metrics.get("reserved_memory") for count in counts]
    if not all(reserved) or any(count.survey.builds_alone for count in counts):
        return None
    return sum(each.value + _CONTEXT_BYTES for each in reserved if each)


def has_one_stream(counts: Sequence[Count]) -> bool:
    launches = [count.outcome.metrics.get("launches") for count in counts]
    return all(each and each.details.get("streams") == 1 for each in launches)


class StepSampler:
    """The `Sampler` for `Step`s. A lane gives each case one pair, and must then import afresh."""

    def __init__(self, lanes: Sequence[Lane], limits: Limits) -> None:
        self._lanes, self._limits, self._run = widened(lanes, LEAST_PAIRS), limits, lanes[0][0].run
        self._steps: dict[Entry, TimedStep] = {}

    def add(self, entry: Entry, step: TimedStep) -> None:
        self._steps[entry], step.fresh_lanes = step, [*range(len(self._lanes))]

    def sample(self, requests: Sequence[Request]) -> Iterator[tuple[Entry, Pair]]:
        queue = deque(requests)
        while queue:
            check_deadline(self._limits.deadline)
            began, wave = time.monotonic(), self._next_wave(queue)
            orders = [*map(self._order, wave)]
            is_apart = self._steps[wave[0].entry].is_too_large
            with self._run.holding():
                (take_apart if is_apart else take_together)(self._lanes, orders)
            # The imports and the building serve all pairs of the wave.
            shared = time.monotonic() - began - sum(order.taken.seconds for order in orders)
            for request, order in zip(wave, orders, strict=True):
                if pair := self._pair_of(order, shared / len(wave), is_alone=len(wave) == 1):
                    yield request.entry, pair
                    if pair.failure:
                        queue = deque(each for each in queue if each.entry != request.entry)
                else:
                    self._steps[request.entry].fresh_lanes.insert(0, order.lane)
                    queue.appendleft(request)

    def _next_wave(self, queue: deque[Request]) -> list[Request]:
        """Pop as many requests as the fresh imports, the cores and the GPU's memory allow."""
        # Pairs that fill caches come first, in waves of their own. Compiling uses only the host, so
        # the GPU is quiet enough for autotuning.
        first = next((each for each in queue if self._steps[each.entry].lacks_cache), queue[0])
        if not self._steps[first.entry].fresh_lanes:
            self._import_afresh()
        queue.remove(first)
        wave, gpu, memory = [first], self._run.device.gpu, self._steps[first.entry].memory
        if not (gpu and memory):
            return wave
        room = _USABLE_MEMORY * free_memory_on(gpu) - memory
        fills_caches = self._steps[first.entry].lacks_cache
        for request in [*queue]:
            step, planned = self._steps[request.entry], [each.entry for each in wave]
            if fills_caches and (request.entry in planned or not step.lacks_cache):
                continue
            has_import = planned.count(request.entry) < len(step.fresh_lanes)
            # Building often waits for the GPU, so there may be more processes than cores.
            has_cores = len(wave) < cases_at_once(self._lanes) * 3 // 2
            if has_import and has_cores and step.memory and step.memory <= room:
                queue.remove(request)
                wave.append(request)
                room -= step.memory
        return wave

    def _import_afresh(self) -> None:
        self._run.progress.say("Importing afresh, for the times that are undecided")
        close_together(target.server for lane in self._lanes for target in lane)
        for entry, step in self._steps.items():
            self.add(entry, step)

    def _order(self, request: Request) -> Order:
        step = self._steps[request.entry]
        metrics = {*step.metrics}.intersection(request.metrics or step.metrics)
        threshold = self._limits.thresholds.in_pairs("time")
        # Each pair times the least used stretch of calls, so a failed pair's stretch is redone.
        used = [*range(step.earlier_pairs), *(own.stretch for own in step.taken)]
        stretch = min(range(LEAST_PAIRS), key=used.count)
        step.taken.append(Taken(stretch))
        return Order(
            request.entry,
            lane=step.fresh_lanes.pop(0),
            taken=step.taken[-1],
            pace=step.pace,
            times_wall=bool(metrics - {"device_time"}),
            device_clock=step.device_clock if "device_time" in metrics else None,
            turns_wanted=functools.partial(step.turns_wanted, threshold),
            times_alone=step.times_alone,
            one_queue=step.has_one_stream,
        )

    def _pair_of(self, order: Order, shared: float, is_alone: bool) -> Pair | None:
        """Return the pair, or None if it has failed and is to be tried again."""
        step, taken, failure = self._steps[order.entry], order.taken, order.taken.failure
        if failure is None:
            turns = {name: own for name, own in taken.turns.items() if name in step.metrics}
            calls = step.pace.calls * len(taken.turns.get("time", ()))
            return Pair(turns, taken.seconds + shared, calls, taken.crowded)
        step.taken.remove(taken)
        if not is_alone:
            # The wave's other pairs may be the cause, so the case gets more room or builds alone.
            is_full = failure.status is Status.OUT_OF_MEMORY
            step.memory = 2 * step.memory if is_full and step.memory else None
            return None
        if failure.status is Status.OUT_OF_MEMORY and not step.is_too_large:
            step.is_too_large, step.memory = True, None
            return None
        # Both sides share one time limit, so a timeout cannot be blamed on either.
        blames_new = taken.failed_side == 1 and failure.status is not Status.TIMEOUT
        step.failures_of_new += blames_new
        if blames_new and step.failures_of_new < _FAILURES_FOR_BROKEN:
            return None
        reason = f"{failure.status} while taking turns: {failure.reason}"
        return Pair(failure=reason, is_broken=blames_new)
