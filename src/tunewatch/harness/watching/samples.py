"""Split a model's call into samples: their tokens, or a key and a sketch of every output.

A sample's key and sketches do not depend on its batch, its padding or its packing.
"""

import functools
import gc
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray

from tunewatch.core.observation import IGNORED_LABEL, OF_SAMPLES, added_digests
from tunewatch.meters.shards import local_part

# Each output of a sample is reduced to this many numbers.
_BUCKETS = 16
# This is 2**64 over the golden ratio, the usual factor of multiplicative hashing.
_ODD_FACTOR = numpy.uint64(0x9E3779B97F4A7C15)
# Outputs with these names are a model's inner states, whose form differs between releases.
_INNER_STATES = ("past_key_values", "hidden_states", "attentions", "cache")


class Samples(NamedTuple):
    """A call's samples. If the call `continues` a generation, each is only its next token."""

    keys: list[bytes]
    outputs: dict[str, NDArray[numpy.float64]]
    continues: bool = False


def tensors_in(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each dense, non-scalar tensor in a nested value, with the nearest key as its name."""
    if isinstance(value, torch.Tensor):
        if value.layout is torch.strided and not value.is_nested and value.dim():
            yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(name, item)


def inputs_of(
    arguments: Sequence[object], options: Mapping[str, object]
) -> Iterator[tuple[str, torch.Tensor]]:
    for number, value in enumerate(arguments, 1):
        yield from tensors_in(f"input {number}", value)
    yield from tensors_in("", options)


def samples_of(
    arguments: Sequence[object], options: Mapping[str, object], result: object
) -> Samples:
    inputs = dict(reversed([*inputs_of(arguments, options)]))
    outputs = dict(reversed([*tensors_in("output", result)]))
    outputs = {name: each for name, each in outputs.items() if not name.endswith(_INNER_STATES)}
    main = next(
        (inputs[name] for name in ("input_ids", "decoder_input_ids", "input 1") if name in inputs),
        next(iter(inputs.values()), None),
    )
    if main is None or not main.numel():
        return Samples([], {})
    if main.is_floating_point() or main.is_complex() or main.dim() != 2:
        # Rounding would change a key made of floats, so these samples are known by position only.
        return samples_by_position(outputs | {"input": main}, len(main))
    ids = local_part(main).cpu().long().numpy()
    places = _places_of_samples(ids, inputs)
    keys = [hashlib.sha256(ids.ravel()[own].tobytes()).digest() for own in places]
    sketches = {}
    for name, output in outputs.items():
        if output.dim() > 2 and output.shape[:2] == ids.shape and output[0, 0].dim() == 1:
            by_token = _projected(output).reshape(-1, _BUCKETS)
            sketches[name] = numpy.array([_summed(by_token[own]) for own in places])
        elif len(output) == len(keys):
            label = f"{name} of {output.shape[1]} positions" if output.dim() > 2 else name
            sketches[label] = _summed(_projected(output))
    return Samples(keys, sketches, ids.shape[1] == 1 and options.get("past_key_values") is not None)


def training_samples(inputs: Mapping[str, torch.Tensor]) -> list[dict[str, list[int]]]:
    """List the tokens and labels of each sample in a call, whose inputs are on the host."""
    if (ids := _tokens_in(inputs)) is None:
        return []
    labels = inputs.get("labels")
    places = _places_of_samples(ids.numpy(), inputs)
    found = [{"tokens": ids.numpy().ravel()[own].tolist(), "labels": []} for own in places]
    if labels is None or labels.is_floating_point():
        return found
    for number, (sample, own) in enumerate(zip(found, places, strict=True)):
        if labels.shape == ids.shape:
            # A sample's first token is never predicted, but only some collators mask its label.
            sample["labels"] = [IGNORED_LABEL, *labels.numpy().ravel()[own[1:]].tolist()]
        elif len(labels) == len(found):
            sample["labels"] = labels[number][labels[number] != IGNORED_LABEL].tolist()
    return found


def unpadded_digests(calls: Iterable[Mapping[str, torch.Tensor]]) -> dict[str, str]:
    """Digest each further input that has a value for every token, such as `token_type_ids`."""
    rows = defaultdict[str, list[torch.Tensor]](list)
    for inputs in calls:
        if (ids := _tokens_in(inputs)) is None:
            continue
        names = [n for n, each in inputs.items() if n not in OF_SAMPLES and each.shape == ids.shape]
        places = _places_of_samples(ids.numpy(), inputs) if names else []
        for name in names:
            rows[name] += (inputs[name].flatten()[own][None] for own in places)
    return {name: digest_of_rows(own) for name, own in rows.items()}


def _tokens_in(inputs: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    ids = inputs.get("input_ids", inputs.get("input 1"))
    is_text = ids is not None and ids.dim() == 2 and ids.dtype in (torch.int32, torch.int64)
    return ids if is_text else None


def hashes_of_rows(tensor: torch.Tensor) -> NDArray[numpy.uint64]:
    """Hash each row of a tensor on the CPU. Equal values hash equally in any dtype."""
    values = (tensor.real if tensor.is_complex() else tensor).double().numpy()
    bits = values.reshape(len(values), math.prod(values.shape[1:])).view(numpy.uint64)
    places = _mixed(numpy.arange(1, bits.shape[1] + 1, dtype=numpy.uint64))
    return _mixed(_mixed(bits + places).sum(1))


def digest_of_rows(tensors: Iterable[torch.Tensor]) -> str:
    """Return a digest that neither the order of the rows nor their split into batches changes."""
    return added_digests(f"{hashes_of_rows(each).sum():x}" for each in tensors)


def spelling_of(tokens: Iterable[int]) -> dict[int, str]:
    """Return the text of some tokens, if the process holds just one kind of tokenizer."""
    if (tokenizer := _only_tokenizer()) is None:
        return {}
    known = [each for each in {*tokens} if 0 <= each < len(tokenizer)]
    return dict(zip(known, tokenizer.convert_ids_to_tokens(known), strict=True))


@functools.cache
def _only_tokenizer() -> Any:
    kinds = {type(each): each for each in gc.get_objects()}
    found = [each for kind, each in kinds.items() if "convert_ids_to_tokens" in dir(kind)]
    return found[0] if len(found) == 1 else None


def samples_by_position(outputs: Mapping[str, torch.Tensor], count: int) -> Samples:
    """Return samples that share one key, so that only their positions tell them apart."""
    fitting = {name: each for name, each in outputs.items() if len(each) == count}
    return Samples([b""] * count, {name: _summed(_projected(t)) for name, t in fitting.items()})


def _mixed(bits: NDArray[numpy.uint64]) -> NDArray[numpy.uint64]:
    """Mix each integer, so that every input bit affects every output bit."""
    for _ in range(3):
        bits = (bits ^ (bits >> numpy.uint64(32))) * _ODD_FACTOR
    return bits


def _places_of_samples(
    ids: NDArray[numpy.int64], inputs: Mapping[str, torch.Tensor]
) -> list[NDArray[numpy.intp]]:
    """List where each sample's tokens lie in the flattened batch."""
    every = numpy.arange(ids.size).reshape(ids.shape)
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    if mask is not None and mask.shape == ids.shape:
        return [row[kept] for row, kept in zip(every, mask.bool().cpu().numpy(), strict=True)]
    if positions is None or positions.shape != ids.shape:
        return [*every]
    labels = inputs.get("labels")
    has_label = numpy.zeros(ids.shape, bool)
    if labels is not None and labels.shape == ids.shape:
        has_label = (labels != IGNORED_LABEL).cpu().numpy()
    # A packed row may end in padding, which looks like further samples of one unlabelled token.
    may_be_padding, places = ((ids == ids[:, -1:]) & ~has_label).ravel(), []
    for row, is_start in zip(every, positions.cpu().numpy() == 0, strict=True):
        samples = numpy.split(row, numpy.flatnonzero(is_start[1:]) + 1)
        while len(samples) > 1 and may_be_padding[samples[-1]].all():
            samples.pop()
        places += samples
    return places


def _projected(tensor: torch.Tensor) -> NDArray[numpy.float64]:
    """Reduce the last axis to buckets. No copy is made, as logits may fill the GPU."""
    plain = local_part(tensor)
    plain = plain if plain.is_floating_point() else plain.real.float()
    plain = plain.unsqueeze(1) if plain.dim() == 1 else plain
    width = plain.shape[-1]
    signs = torch.from_numpy(_signs(width)).to(plain.device).to(plain.dtype) / math.sqrt(width or 1)
    with torch.autocast(plain.device.type, enabled=False):
        return (plain @ signs).cpu().double().reshape(len(plain), -1, _BUCKETS).numpy()


def _summed(by_position: NDArray[numpy.float64]) -> NDArray[numpy.float64]:
    count = by_position.shape[-2]
    with numpy.errstate(invalid="ignore"):
        summed: NDArray[numpy.float64] = (by_position * _signs(count, seed=1)).sum(-2)
    return summed


@functools.lru_cache(maxsize=16)
def _signs(count: int, seed: int = 0) -> NDArray[numpy.int8]:
    """Return `count` rows of random signs. Row i is the same for any `count`."""
    bits = hashlib.shake_128(bytes([seed])).digest(count * _BUCKETS // 8)
    ones = numpy.unpackbits(numpy.frombuffer(bits, numpy.uint8)).astype(numpy.int8)
    return (2 * ones - 1).astype(numpy.int8).reshape(count, _BUCKETS)
