"""Count one optimizer step of a script, from the profiler's raw events.

The profiler only looks on. A dispatch mode, which counts a `Step`'s FLOPs, would change how the
script computes and keep torch.compile from running.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch._C._autograd import DeviceType

from tunewatch.core.metric import Measurement
from tunewatch.meters.flops import SHAPE_FORMULAS
from tunewatch.meters.gpu_trace import Activity, busy_seconds
from tunewatch.meters.launches import count_launches
from tunewatch.meters.sketch import rounding_error
from tunewatch.meters.triton_launches import LAUNCH_PREFIX

WATCHING, BEGINNING, END = "tunewatch watching", "tunewatch begins ", "tunewatch ends "
_NOT_OPERATORS = ("autograd", "torch", "profiler")
_NOT_OPAQUE = ("aten", "prim", "prims", "c10d", "_c10d_functional", "fsdp", "inductor")
_TYPES = {"c10::BFloat16": torch.bfloat16, "c10::Half": torch.float16, "float": torch.float32}


def is_within_step(events: Sequence[Any], number: int) -> Callable[[float], bool]:
    """Return a test of whether a moment, in nanoseconds, belongs to the script's work in a step."""
    marks = [e for e in events if e.is_user_annotation() and e.device_type() == DeviceType.CPU]
    ends = {e.name(): e.start_ns() for e in sorted(marks, key=lambda e: e.start_ns())}
    first, last = ends.get(f"{END}{number - 1}", 0), ends.get(f"{END}{number}", 0)
    pauses = sorted((e.start_ns(), e.end_ns()) for e in marks if e.name() == WATCHING)

    def is_within(moment: float) -> bool:
        place = bisect.bisect(pauses, (moment, math.inf))
        return first <= moment <= last and not (place and moment <= pauses[place - 1][1])

    return is_within


def count_step(
    events: Sequence[Any], number: int, triton_kernels: list[str], live_bytes: int
) -> dict[str, Any]:
    """Return a step's `metrics`, and the `rounding_error` of its least precise matrix product.

    `live_bytes` are the tensors on the CPU at the end of the step.
    """
    is_within = is_within_step(events, number)
    on_host = [event for event in events if event.device_type() == DeviceType.CPU]
    on_gpu = [
        e for e in events if e.device_type() == DeviceType.CUDA and not e.is_user_annotation()
    ]
    calls = sorted(
        (event for event in on_host if _is_operator(event.name()) and is_within(event.start_ns())),
        key=lambda event: (event.start_thread_id(), event.start_ns(), -event.end_ns()),
    )
    products = list(_innermost([call for call in calls if _formula(call)]))
    metrics = {"flops": _flops(products, calls, triton_kernels)}
    found: dict[str, Any] = {}
    if on_gpu:
        launched = {e.correlation_id(): e.start_ns() for e in on_host if e.name().startswith("cu")}
        by_step = {
            step: _activities(on_gpu, launched, is_within_step(events, step))
            for step in (number - 1, number)
        }
        found["device_seconds"] = {step: busy_seconds(own) for step, own in by_step.items() if own}
        metrics["launches"] = count_launches(one.name for one in by_step[number] if one.is_kernel)
    else:
        metrics["launches"] = count_launches(call.name() for call in _outermost(calls))
    if live_bytes:
        metrics |= _cpu_memory(on_host, number, live_bytes, is_within)
    types = {_TYPES[name] for call in products for name in call.dtypes() if name in _TYPES}
    return found | {
        "metrics": {name: asdict(measurement) for name, measurement in metrics.items()},
        "rounding_error": max((rounding_error(each, bool(on_gpu)) for each in types), default=0),
    }


def _is_operator(name: str) -> bool:
    namespace, _, operator = name.partition("::")
    return name.startswith(LAUNCH_PREFIX) or (bool(operator) and namespace not in _NOT_OPERATORS)


def _contains(outer: Any, inner: Any) -> bool:
    same_thread = outer.start_thread_id() == inner.start_thread_id()
    return bool(same_thread and inner.start_ns() < outer.end_ns())


def _outermost(calls: list[Any]) -> Iterator[Any]:
    last = None
    for call in calls:
        if last is None or not _contains(last, call):
            yield (last := call)


def _innermost(calls: list[Any]) -> Iterator[Any]:
    """Drop the calls that only pass their work on, as one on a sharded tensor does."""
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        if following is None or not _contains(call, following):
            yield call


def _formula(call: Any) -> Callable[..., int] | None:
    return SHAPE_FORMULAS.get(call.name().replace("::", ".").removesuffix("_"))


def _flops(products: list[Any], calls: list[Any], triton_kernels: list[str]) -> Measurement:
    by_operator: Counter[str] = Counter()
    for call in products:
        if (formula := _formula(call)) and call.shapes():
            by_operator[call.name().replace("::", ".")] += formula(*call.shapes())
    names = {call.name() for call in calls if not _formula(call)}
    custom = {name for name in names if "::" in name and name.split("::")[0] not in _NOT_OPAQUE}
    opaque = sorted({*triton_kernels, *custom, *names & {"aten::convolution"}})
    details = {"by_operator": dict(by_operator), "by_module": {}, "opaque": opaque}
    return Measurement(by_operator.total(), "FLOP", partial=bool(opaque), details=details)


def _activities(
    on_gpu: list[Any], launched: dict[int, int], is_within: Callable[[float], bool]
) -> list[Activity]:
    """Choose a step's work on the GPU by when the host launched it, as the two clocks differ."""
    return sorted(
        Activity(event.start_ns(), event.end_ns(), event.name())
        for event in on_gpu
        if is_within(launched.get(event.correlation_id(), event.start_ns()))
    )


def _cpu_memory(
    on_host: list[Any], number: int, live_bytes: int, is_within: Callable[[float], bool]
) -> dict[str, Measurement]:
    level = peak = 0
    levels: dict[str, int] = defaultdict(int)
    for event in sorted(on_host, key=lambda event: event.start_ns()):
        if event.name() == "[memory]":
            level += event.nbytes()
        elif event.name().startswith((BEGINNING, END)):
            levels[event.name()] = level
        if is_within(event.start_ns()):
            peak = max(peak, level)
    return {
        "peak_memory": Measurement(max(0, peak - levels[f"{BEGINNING}{number}"]), "bytes"),
        "total_memory": Measurement(live_bytes + peak - levels[f"{END}{number}"], "bytes"),
    }
