"""`launches`: GPU kernels, or on a CPU operator calls."""

from collections import Counter
from collections.abc import Iterable

from tunewatch.core.metric import Measurement
from tunewatch.meters.call import Call
from tunewatch.meters.gpu_trace import Tracer, trace_gpu


def short_name(name: str) -> str:
    """A templated kernel's full name runs to thousands of characters."""
    return name.removeprefix("void ").partition("<")[0][:80]


def count_launches(names: Iterable[str]) -> Measurement:
    counts = Counter(map(short_name, names))
    return Measurement(counts.total(), "count", details={"by_name": dict(counts.most_common())})


def measure_gpu_launches(call: Call, trace: Tracer = trace_gpu) -> Measurement:
    return count_launches(activity.name for activity in trace(call) if activity.is_kernel)
