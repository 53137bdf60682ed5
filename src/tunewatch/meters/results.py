"""Pick out the parts of a step's result that two sides can compare."""

import ctypes
import hashlib
import itertools

import numpy
import torch

from tunewatch.meters import sketch
from tunewatch.meters.call import Call
from tunewatch.meters.error import named_values

MOST_VALUES = 2000
# With this option of glibc's, memory that is only allocated reads as zeros.
_M_PERTURB, _TO_ZEROS = -6, 255


def comparable_results(result: object) -> dict[str, torch.Tensor]:
    """Return the tensors, arrays and floats by name. A bare integer is more often a count."""
    values = itertools.islice(named_values("output", result), MOST_VALUES)
    return {name: _as_tensor(value) for name, value in values if _is_comparable(value)}


def zero_new_memory() -> None:
    """Have memory that is only allocated read as zeros from now on, so that results repeat."""
    ctypes.CDLL(None).mallopt(_M_PERTURB, _TO_ZEROS)


def finite_or_nan(tensor: torch.Tensor) -> torch.Tensor:
    """Set infinities to zero. They are masks more often than faults, and would hide the rest."""
    can_be_infinite = tensor.is_floating_point() and tensor.layout is torch.strided
    return tensor.masked_fill(tensor.isinf(), 0) if can_be_infinite else tensor


def digest_of_results(result: object) -> str:
    """Return a digest that two results share only if they are identical."""
    outputs, found = comparable_results(result), hashlib.sha256()
    found.update(repr([sketch.describe(*each) for each in outputs.items()]).encode())
    for tensor in outputs.values():
        for row in sketch.sketch_all({0: finite_or_nan(tensor)}).values():
            found.update(row.tobytes())
    return found.hexdigest()[:16]


def names_with_nan(call: Call) -> list[str]:
    """Make one more call, and list the outputs that hold a NaN."""
    zero_new_memory()
    call.prepare()
    outputs = comparable_results(call.run()).items()
    return [name for name, tensor in outputs if sketch.local_part(tensor).isnan().any()]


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
