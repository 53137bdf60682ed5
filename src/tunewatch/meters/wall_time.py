"""`time`: what a training loop pays for one call, host overhead included."""

import time
from collections.abc import Callable, Mapping

from tunewatch.core.metric import METRICS, Measurement
from tunewatch.core.settings import Effort
from tunewatch.meters.call import Call
from tunewatch.meters.nvml import Conditions
from tunewatch.meters.sampling import estimate, sample


def time_once(call: Call) -> float:
    call.prepare()
    began = time.perf_counter()
    call.run()
    call.synchronize()
    return time.perf_counter() - began


def measure_time(call: Call, effort: Effort) -> Measurement:
    return measure_time_and_parts(call, effort, dict)["time"]


def measure_time_and_parts(
    call: Call, effort: Effort, parts: Callable[[], Mapping[str, float]]
) -> dict[str, Measurement]:
    """`parts` gives the seconds that parts of the last call took."""
    readings: list[Mapping[str, float]] = []

    def take() -> float:
        seconds = time_once(call)
        readings.append(dict(parts()))
        return seconds

    conditions = Conditions()
    whole = conditions.attach(sample(conditions.observing(take) if call.on_gpu else take, effort))
    if taken := readings[-1].keys() & METRICS.keys():
        raise ValueError(f"Step's timings may not be called {min(taken)!r}: that is a metric")
    after_warmup = readings[-len(whole.samples) :]
    return {"time": whole} | {
        name: estimate([float(f"{each[name]:.6g}") for each in after_warmup], effort)
        for name in readings[-1]
    }
