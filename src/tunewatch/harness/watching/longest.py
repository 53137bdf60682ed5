"""Fill a script's batches with its longest samples, to see whether the worst batch fits."""

import functools
import heapq
import math
import time
from collections.abc import Mapping
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.watcher import Watcher

# Reading a whole dataset may take hours, as when it decodes images.
_SECONDS_TO_READ = 20


def use_longest_samples(watcher: Watcher, plan: Plan) -> None:
    """If the plan asks, replace the watched steps' batches, and later each DataLoader's first."""
    next_index = _BaseDataLoaderIter._next_index
    lengths: dict[int, list[int]] = {}
    read = {"read": 0, "samples": 0}

    @functools.wraps(next_index)
    def longest(loader: Any) -> Any:
        if not plan.longest_samples:
            return next_index(loader)
        rows, dataset = next_index(loader), loader._dataset
        is_first, loader._has_begun = not hasattr(loader, "_has_begun"), True
        # A streamed dataset has no indices to choose from.
        has_rows = isinstance(rows, list) and all(type(row) is int for row in rows)
        if not (has_rows and (is_first or watcher.steps_done < plan.steps)):
            return rows
        if id(dataset) not in lengths:
            own = lengths[id(dataset)] = _lengths_in(dataset)
            read.update(read=read["read"] + len(own), samples=read["samples"] + len(dataset))
            watcher.learning.settings.note(longest=dict(read))
        own = lengths[id(dataset)]
        chosen = heapq.nlargest(len(rows), range(len(own)), own.__getitem__)
        # Keep one shorter sample, so that the model builds a padding mask as it usually must.
        shorter = (row for row in range(len(own)) if own[row] < own[chosen[0]])
        if len(chosen) > 1 and own[chosen[-1]] == own[chosen[0]]:
            chosen[-1] = max(shorter, key=own.__getitem__, default=chosen[-1])
        return chosen + rows[len(chosen) :]

    setattr(_BaseDataLoaderIter, "_next_index", longest)  # noqa: B010


def _lengths_in(dataset: Any) -> list[int]:
    lengths, deadline = list[int](), time.monotonic() + _SECONDS_TO_READ
    while len(lengths) < len(dataset) and time.monotonic() < deadline:
        lengths.append(_length_of(dataset[len(lengths)]))
    return lengths


def _length_of(sample: Any) -> int:
    """Count a sample's numbers and characters."""
    if isinstance(sample, Mapping):
        return sum(map(_length_of, sample.values()))
    if isinstance(sample, tuple) or (
        isinstance(sample, list) and sample and not isinstance(sample[0], int | float)
    ):
        return sum(map(_length_of, sample))
    if hasattr(sample, "shape"):
        return math.prod(sample.shape)
    return len(sample) if isinstance(sample, str | list) else 1
