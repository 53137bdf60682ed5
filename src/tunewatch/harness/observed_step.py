"""Observe what a `Step` computes in its first call, when nothing has moved its weights yet."""

import contextlib
import ctypes
import math
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from tunewatch.core.observation import Observation
from tunewatch.harness import built_case
from tunewatch.harness.benchmark import Benchmark
from tunewatch.harness.step import Step
from tunewatch.meters import sketch
from tunewatch.meters.results import comparable_results
from tunewatch.meters.storages import live_tensors

# With this option of glibc's, memory that is only allocated reads as zeros.
_M_PERTURB, _TO_ZEROS = -6, 255


class _Built(Exception):
    """The step is built, and must not be called yet."""


def observe_step(
    benchmark: Benchmark, params: Sequence[object], nudge: float
) -> Observation | None:
    """Return the observation, or None if the step has no result to compare."""
    step = _build_only(benchmark, params)
    live = live_tensors()
    floats = [tensor for tensor in live if tensor.is_floating_point() and not tensor.is_meta]
    errors = [sketch.rounding_error(tensor.dtype, tensor.is_cuda) for tensor in floats]
    for tensor in floats if nudge else []:
        # A tensor that repeats its elements, or a sparse one, cannot be written to.
        with contextlib.suppress(RuntimeError):
            sketch.nudge(tensor, nudge)
    del live, floats
    ctypes.CDLL(None).mallopt(_M_PERTURB, _TO_ZEROS)
    if step.reset:
        step.reset()
    outputs = comparable_results((step.outputs or step.run)())
    figures = {name: float(value) for name, value in (step.figures or dict)().items()}
    if not (outputs or figures):
        return None
    errors += [sketch.rounding_error(tensor.dtype, tensor.is_cuda) for tensor in outputs.values()]
    observed: dict[str, Any] = {
        "tensors": [sketch.describe(name, tensor) for name, tensor in outputs.items()],
        "output": sketch.packed(sketch.sketch_all(dict(enumerate(map(_finite, outputs.values()))))),
        "figures": {name: x if math.isfinite(x) else str(x) for name, x in figures.items()},
    }
    return {"rounding_error": max(errors, default=0.0), "ranks": [[observed]]}


def _build_only(benchmark: Benchmark, params: Sequence[object]) -> Step:
    """Run the class's `setup`, which it may have extended, as far as the step's first call."""
    with mock.patch.object(built_case, "BuiltCase", side_effect=_stop):
        try:
            benchmark.setup(*params)
            benchmark.trial(*params)
        except _Built as built:
            step: Step = built.args[0]
    return step


def _stop(step: Step, *_: object) -> None:
    raise _Built(step)


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    """Set infinities to zero. They are masks more often than faults, and would hide the rest."""
    can_be_infinite = tensor.is_floating_point() and tensor.layout is torch.strided
    return tensor.masked_fill(tensor.isinf(), 0) if can_be_infinite else tensor
