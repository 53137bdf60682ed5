"""Trace what the GPU does during one call, with torch's profiler."""

import warnings
from typing import NamedTuple

from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from tunewatch.meters.call import Call, Unavailable


class NothingTraced(Unavailable):
    """The profiler saw nothing, as happens when CUPTI is missing or another tool has it."""


class Activity(NamedTuple):
    start_ns: int
    end_ns: int
    name: str

    @property
    def is_kernel(self) -> bool:
        return not self.name.startswith(("Memcpy", "Memset"))


def trace_gpu(call: Call) -> list[Activity]:
    """Return the kernels, copies and fills of one call, in the order of their start."""
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    call.prepare()
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        call.run()
        call.synchronize()
    assert recording.profiler is not None
    # The raw events are used, as torch's own event tree takes seconds for a whole model.
    activities = sorted(
        Activity(event.start_ns(), event.end_ns(), event.name())
        for event in recording.profiler.kineto_results.events()
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
    )
    if not activities:
        raise NothingTraced("the profiler saw no work on the GPU")
    return activities


def busy_seconds(activities: list[Activity]) -> float:
    """Return the time in which anything ran. Work on parallel streams counts once."""
    busy = reached = 0
    for activity in activities:
        busy += max(0, activity.end_ns - max(activity.start_ns, reached))
        reached = max(reached, activity.end_ns)
    return busy / 1e9
