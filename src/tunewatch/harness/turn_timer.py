"""Time one side of a comparison, one turn at a time."""

import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace

import torch

from tunewatch.core.pipes import LAST_CORE
from tunewatch.core.record import Outcome
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.harness.built_case import BuiltCase
from tunewatch.harness.sharing import at_most_threads
from tunewatch.meters.call import Unavailable
from tunewatch.meters.contention import helpers_waiting, move_to, present_core
from tunewatch.meters.device_time import DeviceTurns
from tunewatch.meters.wall_time import time_once


class TurnTimer:
    def __init__(self, built: BuiltCase, effort: Effort) -> None:
        self._built, self._effort = built, effort
        # A full collection of the imports' objects would pass for a slow call on one side.
        gc.collect()
        gc.freeze()
        self._device: DeviceTurns | None = None
        self._wall_seconds: float | None = None
        self._call, self._is_prepared = replace(built.call, reset=self._reset), False
        self._read_trace: Callable[[], float] | None = None

    def take(
        self,
        clock: str,
        calls: int,
        one_thread: bool = False,
        core: int | None = None,
        delay: float = 0,
    ) -> Mapping[str, object]:
        """Return the mean seconds of some calls by metric, or nothing if the clock fails.

        The clock is "time" or a method of `device_time`. Three more names take no turn. "waiting"
        reads how long other work has kept torch's threads from their cores. "alone" gives an
        outcome with the time and energy, and "device_so_far" one with the turns' `device_time`.

        A turn may also come in parts. "prepare" makes the next call's reset. "begin_trace" makes a
        call for a sum of kernels, and "end_trace" gives its `device_time`.

        A turn begins on this `core` and after this `delay`. Its answer names the core on which it
        ended.
        """
        others: dict[str, Callable[[], Mapping[str, object]]] = {
            "waiting": lambda: {"waiting": helpers_waiting()},
            "alone": self._alone,
            "device_so_far": self._device_so_far,
            "prepare": self._prepare,
            "begin_trace": self._begin_trace,
            "end_trace": self._end_trace,
        }
        if clock in others:
            return others[clock]()
        with at_most_threads(1) if one_thread else contextlib.nullcontext():
            # A process with one thread is no steadier for it.
            if core is not None and torch.get_num_threads() > 1:
                move_to(core)
            if delay:
                time.sleep(delay)
            return self._turn(clock, calls) | {LAST_CORE: present_core()}

    def _alone(self) -> dict[str, object]:
        """Measure the clocks for a record. The verdict rests on the turns, so few samples do."""
        least = min(self._effort.min_samples, self._effort.min_if_precise)
        return asdict(self._built.measure_clocks(replace(self._effort, min_samples=least)))

    def _turn(self, clock: str, calls: int) -> dict[str, float]:
        try:
            # The first call after a switch of process finds the caches cold.
            if calls > 1:
                self._read(clock)
            readings = [self._read(clock) for _ in range(calls)]
        except Unavailable:
            return {}
        return {name: statistics.fmean(each[name] for each in readings) for name in readings[0]}

    def _read(self, clock: str) -> dict[str, float]:
        if clock == "time":
            self._wall_seconds = time_once(self._call)
            return {"time": self._wall_seconds, **(self._built.step.timings or dict)()}
        return {"device_time": self._device_turns(clock).time_once()}

    def _device_turns(self, clock: str) -> DeviceTurns:
        if self._device is None:
            self._device = DeviceTurns(self._call, self._effort, clock, self._wall_seconds)
        return self._device

    def _prepare(self) -> dict[str, float]:
        self._call.prepare()
        self._is_prepared = True
        return {}

    def _reset(self) -> None:
        if not self._is_prepared:
            self._built.call.reset()
        self._is_prepared = False

    def _begin_trace(self) -> dict[str, float]:
        self._read_trace = self._device_turns("kernel_sum").begin()
        return {}

    def _end_trace(self) -> dict[str, float]:
        assert self._read_trace is not None
        try:
            return {"device_time": self._read_trace()}
        except Unavailable:
            return {}

    def _device_so_far(self) -> dict[str, object]:
        measured = self._device and self._device.measurement()
        return asdict(Outcome(Status.OK, metrics={"device_time": measured} if measured else {}))
