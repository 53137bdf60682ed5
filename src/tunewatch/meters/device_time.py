"""`device_time`: the GPU's own time for one call, with a cold L2 cache.

Events around a small kernel time the Python that launches it. So a spinning kernel holds the
stream while the host enqueues the whole call, which then runs without gaps. A call that
synchronises, or has more launches than the queue holds, cannot wait behind the spin; its kernels'
durations are summed instead.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import torch

from tunewatch.core.metric import Measurement
from tunewatch.core.settings import Effort
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.gpu_trace import Tracer, busy_seconds, trace_gpu
from tunewatch.meters.nvml import Conditions
from tunewatch.meters.sampling import already_warm, sample
from tunewatch.meters.wall_time import time_once

# The device's clock is far steadier than the host's, so it is held to a tighter target.
_PRECISION_SHARE = 0.2
_FLUSH_TIMES_L2 = 4
# The hold also rests the card: back-to-back matrix products reach its power cap and slow down.
_REST_TIMES_CALL = 3
_HOLD_TIMES_HOST, _HOLD_MARGIN = 1.25, 0.0004
# A stall on the host can outlast one hold, but not ever longer ones.
_EXTRA_HOLDS = (0.0, 0.004, 0.06, 0.4)
_REMEMBERED_CALLS = 5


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
        self._host_seconds = deque([time_once(call)], maxlen=_REMEMBERED_CALLS)
        self._device_seconds: float | None = None
        self._cycles_per_second = self._spin_rate()

    def time_once(self) -> float:
        needed = _HOLD_TIMES_HOST * max(self._host_seconds) + _HOLD_MARGIN
        hold = max(needed, _REST_TIMES_CALL * (self._device_seconds or 0))
        for attempt, extra in enumerate(_EXTRA_HOLDS):
            seconds = self._attempt(hold * (1 + attempt / 2) + extra)
            if seconds is not None:
                self._device_seconds = seconds
                return seconds
            # A call that has never been held gets less patience: few stalls are this long.
            if self._device_seconds is None and hold * attempt / 2 + extra >= _EXTRA_HOLDS[2]:
                break
        raise Unavailable("the call does not wait behind a held stream")

    def _attempt(self, hold_seconds: float) -> float | None:
        self._call.prepare()
        began = time.perf_counter()
        torch.cuda._sleep(int(hold_seconds * self._cycles_per_second))
        self._flush()
        self._start.record()
        self._call.run()
        self._end.record()
        held, host_seconds = not self._start.query(), time.perf_counter() - began
        self._call.synchronize()
        if not held:
            return None
        self._host_seconds.append(host_seconds)
        return float(self._start.elapsed_time(self._end)) / 1000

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
    # The first hold is a short one, as the call's time on the device is not yet known.
    return _sample(held_clock(call, effort), already_warm(effort, calls=1), "held_stream")


def time_by_kernel_sum(call: Call, effort: Effort, trace: Tracer = trace_gpu) -> Measurement:
    return _sample(kernel_sum_clock(call, effort, trace), already_warm(effort), "kernel_sum")


def held_clock(call: Call, effort: Effort) -> Callable[[], float]:
    return _HeldStream(call, _l2_flush(effort)).time_once


def kernel_sum_clock(call: Call, effort: Effort, trace: Tracer = trace_gpu) -> Callable[[], float]:
    flush = _l2_flush(effort)

    def reset() -> None:
        call.reset()
        flush()

    cold = replace(call, reset=reset)
    return lambda: busy_seconds(trace(cold))


def _l2_flush(effort: Effort) -> Callable[[], None]:
    return _ColdCache().flush if effort.flush_l2 else lambda: None


def _sample(take: Callable[[], float], effort: Effort, method: str) -> Measurement:
    conditions = Conditions()
    tighter = replace(effort, precision=effort.precision * _PRECISION_SHARE)
    return conditions.attach(sample(conditions.observing(take), tighter), method=method)
