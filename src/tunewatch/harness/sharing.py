"""Settings for a job that shares a GPU and its host with other jobs."""

import contextlib
import importlib
import os
from collections.abc import Iterator


def one_thread(device: str) -> contextlib.AbstractContextManager[None]:
    """On a GPU, use one CPU thread in a block, as many jobs' idle threads would fill all cores."""
    return contextlib.nullcontext() if device == "cpu" else at_most_threads(1)


@contextlib.contextmanager
def at_most_threads(most: int) -> Iterator[None]:
    torch = importlib.import_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(most, threads)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def use_one_queue() -> None:
    """Have CUDA start with one queue to the GPU, as the driver sets its queues up one by one."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
