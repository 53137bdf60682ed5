"""Bring many small results to the host. Fetching each alone would wait for the GPU each time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import torch

Key = TypeVar("Key")


def fetch_together(tensors: Iterable[tuple[Key, torch.Tensor]]) -> dict[Key, torch.Tensor]:
    """Return tensors of one shape on the host, in their order. Each device is waited for once."""
    found = dict(tensors)
    by_device: dict[torch.device, list[Key]] = defaultdict(list)
    for key, tensor in found.items():
        by_device[tensor.device].append(key)
    for keys in by_device.values():
        found |= zip(keys, torch.stack([found[key] for key in keys]).cpu(), strict=True)
    return found
