"""`device_time`: the GPU's own time for one call, with a cold L2 cache.

Events around a small kernel time the Python that launches it. So a spinning kernel holds the
stream while the host enqueues the whole call, which then runs without gaps. A call that
synchronises, or has more launches than the queue holds, cannot wait behind the spin; its kernels'
durations are summed instead.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from tunewatch.core.metric import Measurement
from tunewatch.core.settings import Effort
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.gpu_trace import busy_seconds, trace_gpu
from tunewatch.meters.nvml import Conditions
from tunewatch.meters.sampling import sample
from tunewatch.meters.wall_time import time_once

# The device's clock is far steadier than the host's, so it is held to a tighter target.
_PRECISION_SHARE = 0.2
_FLUSH_TIMES_L2 = 4
# The hold also rests the card: back-to-back matrix products reach its power cap and slow down.
_HOLD_TIMES_CALL = 3
_HOLD_ATTEMPTS = 3


class _ColdCache:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._buffer = torch.zeros(_FLUSH_TIMES_L2 * l2_bytes // 4, device="cuda")

    def flush(self) -> None:
        # By reading: a write leaves dirty lines, and the measured call would pay to evict them.
        self._buffer.sum()


class _HeldStream:
    def __init__(self, call: Call, flush: Callable[[], None]) -> None:
        self._call, self._flush = call, flush
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        self._hold_seconds = _HOLD_TIMES_CALL * min(time_once(call) for _ in range(2)) + 0.001
        self._cycles_per_second = self._spin_rate()

    def time_once(self) -> float:
        for attempt in range(_HOLD_ATTEMPTS):
            # A stall on the host can outlast one hold, but not ever longer ones.
            seconds = self._attempt(self._hold_seconds + 0.1 * attempt**2)
            if seconds is not None:
                return seconds
        raise Unavailable("the call does not wait behind a held stream")

    def _attempt(self, hold_seconds: float) -> float | None:
        self._call.prepare()
        torch.cuda._sleep(int(hold_seconds * self._cycles_per_second))
        self._flush()
        self._start.record()
        self._call.run()
        self._end.record()
        held = not self._start.query()
        self._call.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000 if held else None

    def _spin_rate(self) -> float:
        cycles = 10_000_000
        torch.cuda._sleep(cycles)
        self._call.synchronize()
        began = time.perf_counter()
        torch.cuda._sleep(cycles)
        self._call.synchronize()
        return cycles / (time.perf_counter() - began)


def time_behind_hold(call: Call, effort: Effort) -> Measurement:
    """Raises `Unavailable` for a call that cannot be held."""
    return _sample(held_clock(call, effort), effort, "held_stream")


def time_by_kernel_sum(call: Call, effort: Effort) -> Measurement:
    return _sample(kernel_sum_clock(call, effort), effort, "kernel_sum")


def held_clock(call: Call, effort: Effort) -> Callable[[], float]:
    return _HeldStream(call, _l2_flush(effort)).time_once


def kernel_sum_clock(call: Call, effort: Effort) -> Callable[[], float]:
    flush = _l2_flush(effort)

    def reset() -> None:
        call.reset()
        flush()

    cold = replace(call, reset=reset)
    return lambda: busy_seconds(trace_gpu(cold))


def _l2_flush(effort: Effort) -> Callable[[], None]:
    return _ColdCache().flush if effort.flush_l2 else lambda: None


def _sample(take: Callable[[], float], effort: Effort, method: str) -> Measurement:
    conditions = Conditions()
    tighter = replace(effort, precision=effort.precision * _PRECISION_SHARE)
    return conditions.attach(sample(conditions.observing(take), tighter), method=method)
