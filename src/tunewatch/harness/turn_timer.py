"""Time one side of a pair, one turn at a time. The runner calls each method by its name."""

import gc
import statistics
import time
from dataclasses import asdict, replace
from typing import Any

import torch

from tunewatch.core.record import Outcome
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.harness.built_case import BuiltCase
from tunewatch.harness.sharing import at_most_threads
from tunewatch.meters import contention, gpu_trace
from tunewatch.meters.call import Unavailable
from tunewatch.meters.compilations import CALLS_TO_SETTLE
from tunewatch.meters.device_time import DeviceTurns
from tunewatch.meters.wall_time import time_once

Json = dict[str, Any]


class TurnTimer:
    def __init__(self, built: BuiltCase, effort: Effort) -> None:
        self._built, self._effort = built, effort
        self._device: DeviceTurns | None = None
        self._wall_seconds: float | None = None
        self._call = replace(built.call, reset=self._reset)
        self._is_prepared = False
        if built.call.on_gpu:
            # Building and autotuning leave reserved memory, which the wave's other jobs need.
            torch.cuda.empty_cache()
        # State that a step makes lazily, such as an optimizer's, exists only after two calls.
        for _ in range(CALLS_TO_SETTLE if built.compiled else 1):
            time_once(built.call)
        # A full garbage collection of the imported objects would look like a slow call on one side.
        gc.collect()
        gc.freeze()

    def answer(self, request: str, **arguments: Any) -> Json:
        return getattr(self, request)(**arguments) or {}

    def turn(self, clock: str, calls: int, core: int | None) -> Json:
        """Time some `calls`, starting on `core`.

        `clock` is "time", or a method of `device_time`. The answer has each metric's mean over the
        calls, which is empty if the clock fails, and the `seconds` of the whole turn.
        """
        # Starting on the core where the other side ended avoids a rare pair that is far off. That
        # helps only a process with several threads.
        if core is not None and torch.get_num_threads() > 1:
            contention.move_to(core)
        began = time.perf_counter()
        try:
            readings = [self._read(clock) for _ in range(calls)]
        except Unavailable:
            readings = [{}]
        means = {name: statistics.fmean(each[name] for each in readings) for name in readings[0]}
        seconds = time.perf_counter() - began
        return {"reading": means, "seconds": seconds, "core": contention.present_core()}

    def prepare(self) -> None:
        """Run the next turn's reset now, while other processes run theirs."""
        with at_most_threads(1):
            self._built.call.prepare()
        self._is_prepared = True

    def skip(self, calls: int) -> None:
        """Make untimed calls on one thread, which leaves the other cores to other processes."""
        with at_most_threads(1):
            for _ in range(calls):
                time_once(self._built.call)

    def stop_spinning(self) -> None:
        contention.stop_spinning()

    def start_profiler(self) -> None:
        gpu_trace.start_profiler()

    def alone(self) -> Json:
        """Measure time and energy for a record. No verdict uses them, so few samples suffice."""
        least = min(self._effort.min_samples, self._effort.min_if_precise)
        return asdict(self._built.measure_clocks(replace(self._effort, min_samples=least)))

    def device_so_far(self) -> Json:
        measured = self._device and self._device.measurement()
        return asdict(Outcome(Status.OK, metrics={"device_time": measured} if measured else {}))

    def _reset(self) -> None:
        if not self._is_prepared:
            self._built.call.reset()
        self._is_prepared = False

    def _read(self, clock: str) -> dict[str, float]:
        if clock == "time":
            self._wall_seconds = time_once(self._call)
            return {"time": self._wall_seconds, **(self._built.step.timings or dict)()}
        if self._device is None:
            self._device = DeviceTurns(self._call, self._effort, clock, self._wall_seconds)
        return {"device_time": self._device.time_once()}
