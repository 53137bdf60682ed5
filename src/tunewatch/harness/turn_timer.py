"""Time one side of a comparison, one turn at a time."""

import functools
import gc
import statistics
from collections.abc import Callable, Mapping
from dataclasses import asdict

import torch

from tunewatch.core.record import Outcome
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.harness.built_case import BuiltCase
from tunewatch.harness.sharing import at_most_threads
from tunewatch.meters.call import Unavailable
from tunewatch.meters.contention import helpers_waiting
from tunewatch.meters.device_time import DeviceTurns
from tunewatch.meters.wall_time import time_once

_SHARES_OF_CORES = 4


class TurnTimer:
    def __init__(self, built: BuiltCase, effort: Effort) -> None:
        self._built, self._effort = built, effort
        # A full collection of the imports' objects would pass for a slow call on one side.
        gc.collect()
        gc.freeze()
        self._device: DeviceTurns | None = None
        self._wall_seconds: float | None = None

    def take(self, clock: str, calls: int) -> Mapping[str, object]:
        """Return the mean seconds of some calls by metric, or nothing if the clock fails.

        The clock is "time" or a method of `device_time`. With "time_beside_other", the other side
        calls at the same time. Three more names take no turn. "waiting"
        reads how long other work has kept torch's threads from their cores. "alone" gives an
        outcome with the time and energy, and "device_so_far" one with the turns' `device_time`.
        """
        others: dict[str, Callable[[], Mapping[str, object]]] = {
            "waiting": lambda: {"waiting": helpers_waiting()},
            "time_beside_other": self._turn_beside_other,
            "alone": lambda: asdict(self._built.measure_clocks(self._effort)),
            "device_so_far": self._device_so_far,
        }
        return others.get(clock, functools.partial(self._turn, clock, calls))()

    def _turn(self, clock: str, calls: int) -> dict[str, float]:
        try:
            # The first call after a switch of process finds the caches cold.
            if calls > 1:
                self._read(clock)
            readings = [self._read(clock) for _ in range(calls)]
        except Unavailable:
            return {}
        return {name: statistics.fmean(each[name] for each in readings) for name in readings[0]}

    def _turn_beside_other(self) -> dict[str, float]:
        # With all the cores on both sides, each one's idle threads would spin in the other's way.
        with at_most_threads(torch.get_num_threads() // _SHARES_OF_CORES):
            return self._turn("time", 1)

    def _read(self, clock: str) -> dict[str, float]:
        call = self._built.call
        if clock == "time":
            self._wall_seconds = time_once(call)
            return {"time": self._wall_seconds, **(self._built.step.timings or dict)()}
        self._device = self._device or DeviceTurns(call, self._effort, clock, self._wall_seconds)
        return {"device_time": self._device.time_once()}

    def _device_so_far(self) -> dict[str, object]:
        measured = self._device and self._device.measurement()
        return asdict(Outcome(Status.OK, metrics={"device_time": measured} if measured else {}))
