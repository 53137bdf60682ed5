"""Turn the reports of a script's run into an outcome."""

import math
import signal
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tunewatch.core.errors import count_of
from tunewatch.core.metric import INTERPRETED, METRICS, Measurement
from tunewatch.core.observation import NORM, Observation, unpack, without_repeats
from tunewatch.core.record import LOG_LIMIT, Outcome
from tunewatch.core.status import Status
from tunewatch.isolation.refusals import with_refusal
from tunewatch.runners.job import explain_exit
from tunewatch.runners.script.process import Reports

Cost = dict[str, Any]

COUNTED = ("flops", "launches", "peak_memory", "total_memory", "device_time")
TOO_FEW_STEPS = "the script takes too few steps"
_NOT_FOR_SCRIPTS = "it is not measured for a script"
_NOISE_LIMIT = 0.03
_SIGNALLED = 128
# A script's logs and loaders move its memory far more than a step's calls do.
_LEAST_GROWTH = 256 << 10


def outcome_of(reports: Reports, steps: int, timeout: float) -> Outcome:
    """Describe a run that was to take `steps` steps. A script that has fewer is in order."""
    said = [*(report for own in reports.steps.values() for report in own), *reports.failures]
    versions: dict[str, str] = dict(item for report in said for item in report["versions"].items())
    if failure := _failure(reports, steps, timeout):
        reason = with_refusal(str(failure.reason), reports.output)
        return replace(
            failure,
            reason=reason,
            versions=versions,
            log=reports.output[-LOG_LIMIT:],
            blocked=reports.blocked,
        )
    ranks = [reports.steps[rank][: reports.steps_done] for rank in sorted(reports.steps)]
    by_rank = [_measurements([report["cost"] for report in own]) for own in ranks]
    metrics = {
        name: _of_all_ranks(name, [own[name] for own in by_rank])
        for name in METRICS
        if all(name in own for own in by_rank)
    }
    for clock in metrics.keys() & {"time", "device_time"}:
        details = metrics[clock].details
        details["took_turns"] = reports.took_turns
        details["turns"] = [*zip(details["steps"], metrics[clock].samples, strict=True)]
    if "time" in metrics:
        _add_later_steps(metrics["time"].details, reports, steps)
    last = ranks[0][-1]["cost"]
    absent = _absent(metrics, last)
    observation, losses = _observation(ranks), [r["observed"]["loss"] for r in ranks[0]]
    fault = _fault(ranks[0])
    return Outcome(
        Status.WRONG if fault else Status.OK,
        fault,
        {name: metrics[name] for name in metrics if name not in absent},
        absent,
        versions,
        tokens=sum(own[-1]["cost"]["tokens"] for own in ranks) or None,
        host_memory=int(metrics["host_memory"].value),
        figures={
            name: loss
            for name, loss in {"first_loss": losses[0], "last_loss": losses[-1]}.items()
            if isinstance(loss, float)
        }
        | {"steps": reports.steps_done},
        stages=reports.stages,
        blocked=reports.blocked,
        observation=observation,
    )


def _add_later_steps(details: dict[str, Any], reports: Reports, steps: int) -> None:
    """Add the steps that were only timed to the turns, and drop those on crowded cores."""
    # With several ranks, both sides have taken the next step at the same time.
    later = ((n, float(f"{each:.6g}")) for n, each in reports.later_steps.items() if n > steps + 1)
    turns = [*details["turns"], *later]
    details["turns"] = [turn for turn in turns if turn[0] >= reports.first_fair_step]
    details["crowded"] = reports.crowded


def _failure(reports: Reports, steps: int, timeout: float) -> Outcome | None:
    done, code = reports.steps_done, reports.exit_code
    when = f"after {count_of(done, 'step')}" if done else "before any optimizer step"
    if done >= steps or (done and code == 0):
        return None
    if reports.failures and code != 0:
        first = Outcome.from_json(reports.failures[0]["outcome"])
        return replace(first, reason=f"{first.reason} ({when})")
    if reports.timed_out:
        return Outcome(Status.TIMEOUT, f"it took no step for {timeout:g} s, {when}")
    if code and _SIGNALLED < code < _SIGNALLED + signal.NSIG:
        crash = explain_exit(_SIGNALLED - code, timeout, reports.output)
        return replace(crash, reason=f"{crash.reason}, {when}")
    reason = f"it exited with code {code} {when}" if code else "it ended without an optimizer step"
    return Outcome(Status.FAILED, reason)


def _measurements(costs: Sequence[Cost]) -> dict[str, Measurement]:
    """Return one rank's metrics. The first step only warms up, and traced steps are slower."""
    first, last = costs[0], costs[-1]
    values: dict[str, float] = {
        "startup_time": first["startup_time"],
        "host_memory": max(cost.get("host_memory", 0) for cost in costs),
        **{name: last[name] for name in ("peak_memory", "total_memory") if name in last},
    }
    if not first["traced"]:
        values["first_call_time"] = first["seconds"]
    warm = {
        number: cost for number, cost in enumerate(costs, 1) if number > 1 and not cost["traced"]
    }
    if len(levels := [cost["live_bytes"] for cost in warm.values()]) > 2:
        values["memory_growth"] = max(0, statistics.median_low(b - a for a, b in pairwise(levels)))
    metrics = {name: Measurement(value, METRICS[name].unit) for name, value in values.items()}
    if "memory_growth" in metrics:
        metrics["memory_growth"].details["least"] = _LEAST_GROWTH
    metrics |= {name: Measurement(**each) for name, each in last.get("metrics", {}).items()}
    if warm:
        metrics["time"] = _timed({number: cost["seconds"] for number, cost in warm.items()})
    on_gpu = {int(number): each for number, each in last.get("device_seconds", {}).items()}
    if on_gpu := {number: seconds for number, seconds in on_gpu.items() if number > 1}:
        metrics["device_time"] = _timed(on_gpu, method="kernel_sum")
    return metrics


def _timed(by_step: dict[int, float], **details: str) -> Measurement:
    samples = [float(f"{seconds:.6g}") for seconds in by_step.values()]
    middle = statistics.median(samples)
    spread = statistics.median(abs(sample - middle) for sample in samples)
    interval = [min(samples), max(samples)] if len(samples) > 1 else None
    noisy = spread > _NOISE_LIMIT * middle
    return Measurement(
        middle, "s", samples, interval, noisy, details={"steps": [*by_step], **details}
    )


def _of_all_ranks(name: str, measurements: list[Measurement]) -> Measurement:
    """Add the ranks' FLOPs up. Otherwise the slowest or hungriest rank decides."""
    worst = max(measurements, key=lambda measurement: measurement.value)
    if name == "flops":
        return replace(worst, value=sum(measurement.value for measurement in measurements))
    return worst


def _absent(metrics: dict[str, Measurement], last: Cost) -> dict[str, str]:
    reasons = dict.fromkeys(["time", "first_call_time", "memory_growth"], TOO_FEW_STEPS)
    reasons |= dict.fromkeys(COUNTED, str(last.get("untraced", TOO_FEW_STEPS)))
    if "total_memory" not in last:
        reasons["device_time"] = "it needs a GPU"
    absent = {name: reasons.get(name, _NOT_FOR_SCRIPTS) for name in METRICS if name not in metrics}
    if last.get("interpreted"):
        absent |= dict.fromkeys(["time", "first_call_time"], INTERPRETED)
    return absent


def _observation(ranks: list[list[dict[str, Any]]]) -> Observation:
    first, *others = ([report["observed"] for report in own] for own in ranks)
    return {
        "rounding_error": max(report["rounding_error"] for own in ranks for report in own),
        "packages": ranks[0][0].get("packages", []),
        "ranks": [first, *([*map(without_repeats, own, first)] for own in others)],
    }


def _fault(reports: list[dict[str, Any]]) -> str | None:
    """Say when the weights stop being numbers. A loss that overflows now and then is no fault."""
    for number, report in enumerate(reports, 1):
        norms = (row[NORM] for row in unpack(report["observed"]["update"]).values())
        if not all(map(math.isfinite, norms)):
            return f"step {number} leaves weights that are not finite"
    return None
