"""The quantities that tunewatch measures. Lower is better for all of them."""

import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Metric(NamedTuple):
    unit: str
    meaning: str


METRICS = {
    "time": Metric("s", "wall time of one call, synchronised"),
    "device_time": Metric("s", "GPU time of one call, with cold L2 and without the host's gaps"),
    "first_call_time": Metric("s", "the first call, compilation included"),
    "peak_memory": Metric("bytes", "peak tensor bytes of a call, above those live before it"),
    "total_memory": Metric("bytes", "peak tensor bytes, with weights and inputs"),
    "reserved_memory": Metric("bytes", "the CUDA allocator's peak reservation"),
    "saved_memory": Metric("bytes", "storages saved for backward during a call"),
    "flops": Metric("FLOP", "floating-point operations of a call"),
    "launches": Metric("count", "GPU kernels, or on a CPU operator calls, per call"),
    "energy": Metric("J", "GPU energy per call"),
    "error": Metric("ratio", "worst relative error over outputs and gradients"),
}

# Slow to take, and so taken only if a selected method shows them.
ON_REQUEST = ("device_time", "energy", "flops")
NOT_SELECTED = "its method was not selected"

PERCENTILES = (10, 20, 25, 50, 75, 80, 90)


@dataclass(frozen=True)
class Measurement:
    """One metric of one case. A sampled value is the median of `samples`."""

    value: float
    unit: str
    samples: list[float] = field(default_factory=list)
    interval: list[float] | None = None
    noisy: bool = False
    partial: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    higher_is_better: bool = False

    def statistics(self) -> dict[str, float]:
        """Mean, deviation and percentiles of the samples; empty with fewer than two."""
        if len(self.samples) < 2:
            return {}
        cuts = statistics.quantiles(self.samples, n=100, method="inclusive")
        return {
            "mean": statistics.fmean(self.samples),
            "deviation": statistics.stdev(self.samples),
            **{f"p{percent}": cuts[percent - 1] for percent in PERCENTILES},
        }
