"""One side of a comparison: a built case that is timed a turn at a time."""

import contextlib
import functools
import os
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

from tunewatch.core.settings import Effort
from tunewatch.harness.trial import Trial
from tunewatch.meters.call import Unavailable
from tunewatch.meters.device_time import held_clock, kernel_sum_clock
from tunewatch.meters.wall_time import time_once

_DEVICE_CLOCKS = {"held_stream": held_clock, "kernel_sum": kernel_sum_clock}


class Turns:
    def __init__(self, trial: Trial, effort: Effort) -> None:
        self._trial = trial
        if not trial.call.on_gpu:
            _spread_threads()
        self._device_clock: Callable[[str], Callable[[], float]] = functools.cache(
            lambda method: _DEVICE_CLOCKS[method](trial.call, effort)
        )

    def take(self, clock: str, calls: int) -> dict[str, float]:
        """Median seconds by metric, or none if the clock fails. It is "time" or a GPU method."""
        try:
            readings = [self._read(clock) for _ in range(calls)]
        except Unavailable:
            return {}
        return {name: statistics.median(each[name] for each in readings) for name in readings[0]}

    def _read(self, clock: str) -> dict[str, float]:
        if clock != "time":
            return {"device_time": self._device_clock(clock)()}
        return {"time": time_once(self._trial.call), **(self._trial.step.timings or dict)()}


def _spread_threads() -> None:
    """Give each of torch's threads its own core, if it has one for every core.

    Other work on the machine pushes two of them onto one core, where each spins at every barrier
    while the other waits to run: a call of 2 ms then takes 500.
    """
    with contextlib.suppress(OSError, AttributeError):
        cores = sorted(os.sched_getaffinity(0))
        tasks = sorted(Path("/proc/self/task").iterdir(), key=_nanoseconds_run, reverse=True)
        if len(tasks) >= torch.get_num_threads() == len(cores):
            # In the order of their birth, so that both sides' main threads get the same core.
            busiest = sorted(int(task.name) for task in tasks[: len(cores)])
            for thread, core in zip(busiest, cores, strict=True):
                os.sched_setaffinity(thread, {core})


def _nanoseconds_run(task: Path) -> int:
    return int((task / "schedstat").read_text().split()[0])
