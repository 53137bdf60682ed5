"""Time one side of a comparison, one turn at a time."""

import functools
import gc
import statistics
from collections.abc import Callable

from tunewatch.core.settings import Effort
from tunewatch.harness.built_case import BuiltCase
from tunewatch.meters.call import Unavailable
from tunewatch.meters.contention import helpers_waiting
from tunewatch.meters.device_clocks import HeldStream, KernelSum
from tunewatch.meters.wall_time import time_once

_DEVICE_CLOCKS = {"held_stream": HeldStream, "kernel_sum": KernelSum}


class TurnTimer:
    def __init__(self, built: BuiltCase, effort: Effort) -> None:
        self._built = built
        # A full collection of the imports' objects would pass for a slow call on one side.
        gc.collect()
        gc.freeze()
        self._device_clock: Callable[[str], Callable[[], float]] = functools.cache(
            lambda method: _DEVICE_CLOCKS[method](built.call, effort.flush_l2).time_once
        )

    def take(self, clock: str, calls: int) -> dict[str, float]:
        """Return the mean seconds of some calls by metric, or nothing if the clock fails.

        The clock is "time" or a method of `device_time`. "waiting" makes no call, and reads how
        long other work has kept torch's threads from their cores.
        """
        if clock == "waiting":
            return {"waiting": helpers_waiting()}
        try:
            # The first call after a switch of process finds the caches cold.
            if calls > 1:
                self._read(clock)
            readings = [self._read(clock) for _ in range(calls)]
        except Unavailable:
            return {}
        return {name: statistics.fmean(each[name] for each in readings) for name in readings[0]}

    def _read(self, clock: str) -> dict[str, float]:
        if clock != "time":
            return {"device_time": self._device_clock(clock)()}
        return {"time": time_once(self._built.call), **(self._built.step.timings or dict)()}
