"""`time`: what a training loop pays for one call, host overhead included."""

import functools
import time

from tunewatch.core.metric import Measurement
from tunewatch.core.settings import Effort
from tunewatch.meters.call import Call
from tunewatch.meters.nvml import Conditions
from tunewatch.meters.sampling import sample


def time_once(call: Call) -> float:
    call.prepare()
    began = time.perf_counter()
    call.run()
    call.synchronize()
    return time.perf_counter() - began


def measure_time(call: Call, effort: Effort) -> Measurement:
    conditions, take = Conditions(), functools.partial(time_once, call)
    return conditions.attach(sample(conditions.observing(take) if call.on_gpu else take, effort))
