"""A record to make others from."""

from tunewatch.core.case import Case
from tunewatch.core.machine import Machine
from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.status import Status

RECORD = Record(
    case=Case("kernels.SwiGLU", {"seq": 8}),
    benchmark_version="1",
    tier="smoke",
    source=Source("a" * 40, "2026-01-01T00:00:00+00:00"),
    machine=Machine("A CPU", 2),
    pins={},
    variables={},
    started="2026-01-01T00:00:00.000000+00:00",
    duration=1.0,
    python="3.11.7",
    tunewatch="0.1.0",
    outcome=Outcome(Status.OK, metrics={"time": Measurement(1.0, "s", [1.0, 2.0], [0.5, 1.5])}),
)
