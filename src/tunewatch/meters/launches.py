"""`launches`: GPU kernels, or on a CPU operator calls."""

from collections import Counter
from collections.abc import Iterable

from tunewatch.core.metric import Measurement
from tunewatch.meters.call import Call
from tunewatch.meters.gpu_trace import trace_gpu


def count_launches(names: Iterable[str]) -> Measurement:
    # A templated kernel's full name runs to thousands of characters.
    counts = Counter(name.removeprefix("void ").partition("<")[0][:80] for name in names)
    return Measurement(counts.total(), "count", details={"by_name": dict(counts.most_common())})


def measure_gpu_launches(call: Call) -> Measurement:
    return count_launches(activity.name for activity in trace_gpu(call) if activity.is_kernel)
