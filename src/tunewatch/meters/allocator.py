"""Read the GPU allocator's counters, whichever allocator torch uses."""

import torch


def tensor_bytes(which: str, device: torch.device | None = None) -> int:
    """Return the "current" or the "peak" bytes of all tensors, or 0 if they are not counted.

    Requested bytes count, as allocated ones depend on the blocks that the cache had. But
    `cudaMallocAsync` has only the allocated ones, and an allocator of one's own has none.
    """
    stats = _stats(device)
    return stats.get(f"requested_bytes.all.{which}") or stats.get(f"allocated_bytes.all.{which}", 0)


def peak_reserved_bytes() -> int:
    return _stats(None).get("reserved_bytes.all.peak", 0)


def reset_peak(device: torch.device | None = None) -> None:
    if _stats(device):
        torch.cuda.reset_peak_memory_stats(device)


def _stats(device: torch.device | None) -> dict[str, int]:
    if torch.cuda.get_allocator_backend() not in ("native", "cudaMallocAsync"):
        return {}
    return torch.cuda.memory_stats(device)
