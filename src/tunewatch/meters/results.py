"""Pick out the parts of a step's result that two sides can compare."""

import itertools

import numpy
import torch

from tunewatch.meters.error import named_values

MOST_VALUES = 2000


def comparable_results(result: object) -> dict[str, torch.Tensor]:
    """Return the tensors, arrays and floats by name. A bare integer is more often a count."""
    values = itertools.islice(named_values("output", result), MOST_VALUES)
    return {name: _as_tensor(value) for name, value in values if _is_comparable(value)}


def _is_comparable(value: object) -> bool:
    if isinstance(value, numpy.ndarray):
        return value.dtype.kind in "bif" and value.dtype.itemsize <= 8
    if isinstance(value, torch.Tensor):
        return not (value.is_nested or value.is_quantized or value.is_meta)
    return isinstance(value, float)


def _as_tensor(value: object) -> torch.Tensor:
    if isinstance(value, numpy.ndarray):
        value = value.astype(value.dtype.name, order="C")
    return torch.as_tensor(value).detach()
