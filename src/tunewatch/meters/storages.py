"""The tensors that are alive, and the real memory behind them."""

import gc
from collections.abc import Iterator

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def live_tensors() -> list[torch.Tensor]:
    """List every tensor that has a Python object."""
    # isinstance would wake every lazy module and proxy in the process.
    return [found for found in gc.get_objects() if issubclass(type(found), torch.Tensor)]


def storages_of(tensor: torch.Tensor) -> Iterator[torch.UntypedStorage]:
    """Yield a tensor's storages: none for a tracing stand-in, several for a quantised wrapper."""
    if is_traceable_wrapper_subclass(tensor):
        for name in tensor.__tensor_flatten__()[0]:
            # A sharded tensor also names its mesh of devices.
            if isinstance(part := getattr(tensor, name), torch.Tensor):
                yield from storages_of(part)
    elif tensor.layout == torch.sparse_coo:
        yield from storages_of(tensor._indices())
        yield from storages_of(tensor._values())
    elif tensor.layout == torch.strided and torch._C._has_storage(tensor):
        storage = tensor.untyped_storage()
        if storage.device.type != "meta" and not torch._is_functional_tensor(tensor):
            yield storage
