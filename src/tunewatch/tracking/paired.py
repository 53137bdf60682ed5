"""What a case's pairs of processes are to time, and what they have found."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tunewatch.analysis import layouts
from tunewatch.analysis.counts import is_timed
from tunewatch.analysis.timings import PAIRS_FOR_CHANGE, Pair
from tunewatch.core.change import Change, Verdict
from tunewatch.core.record import Outcome
from tunewatch.runners.counting import Count
from tunewatch.tracking.findings import Metrics

# Each process has a CUDA context, which its allocator does not count.
_CONTEXT_BYTES = 1 << 30


@dataclass(frozen=True)
class ToTime:
    """The `clocks` that must time a case, and what counting has shown of it.

    has_equal_work: both sides make as many calls of Python and of operators.
    memory: the GPU memory of both sides, if the case may be built beside others.
    is_slow: a call seems to keep the host busy for long.
    is_unrecorded: no record has its times, so the first pair measures them.
    has_one_stream: both sides give all their work to one stream of the GPU.
    has_equal_kernels: both sides launch each kernel equally often, and those are timed too.
    can_gain: a lower time would count as a gain, as the numerics have not changed.
    """

    clocks: Sequence[str]
    has_equal_work: bool = False
    memory: float | None = None
    is_slow: bool = False
    is_unrecorded: bool = False
    has_one_stream: bool = False
    has_equal_kernels: bool = False
    can_gain: bool = True


@dataclass
class Paired:
    """One case's verdicts on time, and the turns that they rest on, by metric.

    `imports` numbers the import that each of those pairs came from.
    `rate` is the case's share of the chance of a false alarm, and `failure` what ended its pairs.
    `failures_of_new` counts the pairs in which the new side failed. `clocked` has each side's own
    times, if the case was unrecorded, and `reread` the same from a later pair.
    """

    changes: list[Change] = field(default_factory=list)
    turns: dict[str, list[Pair]] = field(default_factory=dict)
    imports: dict[str, list[int]] = field(default_factory=dict)
    rate: float = 0.0
    failure: Outcome | None = None
    pairs: int = 0
    failures_of_new: int = 0
    clocked: Sequence[Outcome] = ()
    reread: Sequence[Outcome] = ()

    @property
    def power_readings(self) -> list[Sequence[Outcome]]:
        return [sides for sides in (self.clocked, self.reread) if sides]

    @property
    def open_rows(self) -> list[Change]:
        return [row for row in self.changes if row.verdict is Verdict.INCONCLUSIVE]

    @property
    def awaits_imports(self) -> bool:
        return any(map(layouts.awaits_imports, self.changes))

    @property
    def imports_disagree(self) -> bool:
        """Whether an open wall time depends on the import."""
        return any(
            layouts.imports_disagree(self.turns[row.metric], self.imports[row.metric])
            for row in self.open_rows
            if row.metric != "device_time"
        )

    @property
    def new_side_breaks(self) -> bool:
        """Whether the new side has failed so often, and the old never, that it is no chance."""
        return self.failures_of_new >= PAIRS_FOR_CHANGE


def memory_of_pair(counts: Sequence[Count]) -> float | None:
    """Return the GPU memory of a pair, or None if the case must be built alone."""
    reserved = [count.outcome.metrics.get("reserved_memory") for count in counts]
    if not all(reserved) or any(count.survey.tunes for count in counts):
        return None
    return sum(each.value + _CONTEXT_BYTES for each in reserved if each)


def has_one_stream(counts: Sequence[Count]) -> bool:
    launches = [count.outcome.metrics.get("launches") for count in counts]
    return all(each and each.details.get("streams") == 1 for each in launches)


def has_equal_kernels(counts: Sequence[Count]) -> bool:
    launches = (count.outcome.metrics.get("launches") for count in counts)
    old, new = (each and each.details.get("by_name") for each in launches)
    return bool(old) and old == new


def clocks_for(old: Outcome, new: Outcome, metrics: Metrics) -> list[str]:
    """List the clocks that time these metrics, or all that both outcomes have."""
    if old.status.broken or new.status.broken:
        return []
    timed = {
        name
        for name, measurement in new.metrics.items()
        if name in old.metrics
        and is_timed(name, measurement.unit)
        and (metrics is None or name in metrics)
    }
    on_device = [side.metrics["device_time"] for side in (old, new) if "device_time" in timed]
    return clocks_of(timed, all(each.details["method"] == "held_stream" for each in on_device))


def clocks_of(timed: Collection[str], is_held: bool = False) -> list[str]:
    """List the clocks of these metrics. `time` goes first, as the profiler slows later launches."""
    clocks = ["time"] if {*timed} - {"device_time", "energy"} else []
    if "device_time" in timed:
        clocks.append("held_stream" if is_held else "kernel_sum")
    return clocks
