"""Sketches: a few numbers from which the distance between two large tensors can be told.

Each element gets a fixed random sign and is added to one of some buckets. The distance between two
sketches then estimates that between the tensors. Sketches are linear, so the sketch of an update
is the difference of two, and no parameter needs to be copied.
"""

import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tunewatch.core.observation import FIRST_BUCKET, NORM, SUM, pack
from tunewatch.meters.fetching import fetch_together

Row = NDArray[numpy.float64]

_BUCKETS = 1024
_PIECE, _MOST_SHIFT, _SHIFT = 1 << 20, 1 << 16, 7919
# Stored rows share this many buckets, and each keeps between the two limits.
_STORED_BUCKETS, _FEWEST, _MOST = 2048, 8, 64
_TF32_EPSILON = 2.0**-10


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """Return the plain tensor behind this one: a rank's shard, or a quantised weight's data."""
    # DeepSpeed's ZeRO 3 empties a parameter, and keeps its shard beside it.
    tensor = getattr(tensor, "ds_tensor", tensor)
    while is_traceable_wrapper_subclass(tensor):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor.detach()


def has_values(tensor: torch.Tensor) -> bool:
    """Say whether a tensor can be read. FSDP frees the memory of some that it keeps."""
    plain = local_part(tensor)
    is_freed = plain.layout is torch.strided and not plain.untyped_storage().nbytes()
    return not (plain.is_meta or is_freed)


def sketch_named(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, Any]:
    """Return the descriptions and the rows of some tensors, ready for storing."""
    described: list[dict[str, Any]] = []

    def numbered() -> Iterator[tuple[int, torch.Tensor]]:
        for number, (name, tensor) in enumerate(tensors):
            described.append(describe(name, tensor))
            yield number, tensor

    return {"rows": packed(sketch_each(numbered())), "tensors": described}


def sketch_all(tensors: Mapping[int, torch.Tensor]) -> dict[int, Row]:
    return sketch_each(tensors.items())


def sketch_each(tensors: Iterable[tuple[int, torch.Tensor]]) -> dict[int, Row]:
    """Sketch numbered tensors as they come, so that each may be a passing copy."""
    sketch, plain = sketcher(), ((number, local_part(tensor)) for number, tensor in tensors)
    rows = fetch_together((number, sketch(each)) for number, each in plain if not each.is_meta)
    return {number: row.numpy().copy() for number, row in rows.items()}


def sketcher() -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function that gives a tensor's row on its own device, without waiting for it."""
    signs_on = functools.cache(torch.from_numpy(_signs()).to)
    return lambda tensor: _sketch(tensor, signs_on(tensor.device))


def difference(after: Row, before: Row) -> Row:
    """Return the sketch of `after - before`. Its norm is an estimate."""
    row = numpy.zeros(max(len(after), len(before)))
    row[: len(after)] = after
    row[: len(before)] -= before
    row[NORM] = numpy.linalg.norm(row[FIRST_BUCKET:])
    return row


def packed(rows: Mapping[int, Row], fewest_buckets: int = _FEWEST) -> dict[str, Any]:
    """Prepare rows for storing. The more there are, the fewer buckets each keeps."""
    buckets = _MOST
    while buckets > fewest_buckets and buckets * len(rows) > _STORED_BUCKETS:
        buckets //= 2
    return pack(
        {
            number: [row[NORM], row[SUM], *row[FIRST_BUCKET:].reshape(-1, buckets).sum(0)]
            for number, row in sorted(rows.items())
        }
    )


def describe(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"name": name, "shape": list(local_part(tensor).shape), "dtype": dtype}


def rounding_error(dtype: torch.dtype, on_gpu: bool = False) -> float:
    """Return the relative size of one rounding error in this type's matrix products."""
    if dtype is torch.float32 and on_gpu and _uses_tf32():
        return _TF32_EPSILON
    # A float of eight bits is a format for storage, and its products are of a wider type.
    is_computed_in = (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1
    return torch.finfo(dtype).eps if is_computed_in else 0.0


def nudge(tensor: torch.Tensor, share: float) -> None:
    """Move each element by up to `share` of itself, in the same way in every run."""
    plain = local_part(tensor).data
    generator = torch.Generator(plain.device).manual_seed(0)
    share = max(share, rounding_error(plain.dtype))
    rows = max(1, _PIECE // max(1, plain[0].numel())) if plain.dim() and len(plain) else 1
    for piece in plain.split(rows) if plain.dim() else [plain]:
        noise = torch.rand(
            piece.shape, generator=generator, device=piece.device, dtype=torch.double
        )
        piece.copy_(noise.sub_(0.5).mul_(2 * share).add_(1).mul_(piece))


def redraw(tensor: torch.Tensor, seed: int, mean: float, deviation: float) -> None:
    plain = local_part(tensor).data
    plain.normal_(mean, deviation, generator=torch.Generator(plain.device).manual_seed(seed))


def _uses_tf32() -> bool:
    # Recent releases refuse the old setting's name once the new one has been used.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return precision == "tf32" if precision else bool(torch.backends.cuda.matmul.allow_tf32)


@functools.cache
def _signs() -> NDArray[numpy.int8]:
    bits = numpy.frombuffer(random.Random(0).randbytes(_PIECE + _MOST_SHIFT), numpy.int8) & 1
    return (2 * bits - 1).astype(numpy.int8)


def _sketch(tensor: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    # A model may have tens of thousands of small tensors, whose rows must not outweigh them.
    pieces, count = [], min(_BUCKETS, _MOST * math.ceil((len(flat) or 1) / _MOST))
    for number, piece in enumerate(flat.split(_PIECE)):
        wide, shift = piece.to(torch.float64, copy=True), number * _SHIFT % _MOST_SHIFT
        if missing := -len(wide) % count:
            wide = torch.nn.functional.pad(wide, (0, missing))
        totals = torch.stack([torch.linalg.vector_norm(wide), wide.sum()])
        buckets = wide.mul_(signs[shift : shift + len(wide)]).view(-1, count).sum(0)
        pieces.append(torch.cat([totals, buckets]))
    if len(pieces) == 1:
        return pieces[0]
    every = torch.stack(pieces)
    row = every.sum(0)
    row[NORM] = torch.linalg.vector_norm(every[:, NORM])
    return row
