"""Import the stack once for many forked children, leaving nothing behind that a fork breaks."""

import contextlib
import ctypes
import gc
import importlib
import os
import sys
from collections.abc import Iterator, Sequence

_CUDA_NOT_INITIALIZED = 3


def preload(modules: Sequence[str], capability: Sequence[int] | None) -> str | None:
    """Import `modules`, and name the one that started CUDA if any did.

    `capability` is the GPU's compute capability, or None on a CPU.
    """
    if not modules:
        return None
    # Imports make millions of objects and little garbage.
    gc.disable()
    if capability is None:
        with contextlib.suppress(Exception):
            importlib.import_module("tunewatch.harness.interpreter").interpret_triton()
    # Every case needs these: the FLOP counter imports torch.compile's tracer.
    if _try_to_import("tunewatch.harness.trial"):
        _try_to_import("torch._dynamo")
        with _one_thread(), _capability_known(capability):
            for module in modules:
                _try_to_import(module)
                if capability is not None and _cuda_started():
                    return module
    _fill_tables(on_gpu=capability is not None)
    # Spares the children from scanning, and thereby copying, every imported object.
    gc.freeze()
    gc.enable()
    return None


def _try_to_import(module: str) -> bool:
    """A failure is left for the cases that need the module, which report it themselves."""
    with contextlib.suppress(Exception):
        importlib.import_module(module)
        return True
    return False


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """A child hangs in its first parallel operation if the parent has run one."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(threads))


@contextlib.contextmanager
def _capability_known(capability: Sequence[int] | None) -> Iterator[None]:
    """bitsandbytes starts CUDA on import only to ask this, and peft and Liger import it."""
    import torch

    ask_cuda = torch.cuda.get_device_capability
    if capability is not None:
        major, minor = capability
        torch.cuda.get_device_capability = lambda device=None: (major, minor)
    yield
    torch.cuda.get_device_capability = ask_cuda


def _fill_tables(on_gpu: bool) -> None:
    """Slow start-up work that libraries put off until first use, and that is no part of a step."""
    with contextlib.suppress(Exception):
        sys.modules["transformers.conversion_mapping"].get_checkpoint_conversion_mapping("llama")
    if on_gpu:
        with contextlib.suppress(Exception):
            sys.modules["triton.runtime.cache"].triton_key()


def _cuda_started() -> bool:
    """Asks the driver, since torch knows only of what went through torch."""
    context = ctypes.c_void_p()
    code: int = ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return code != _CUDA_NOT_INITIALIZED
