"""Helpers that the families share: dtypes, choices, and checks on what this machine has."""

import importlib
import os
import shutil
from collections.abc import Mapping
from typing import Any, TypeVar

import torch

from tunewatch.core.errors import suggest
from tunewatch.core.status import Skip
from tunewatch.harness.interpreter import interpret_triton

T = TypeVar("T")

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# A token with this label is not learnt.
IGNORED = -100


def pick(parameter: str, value: str, choices: Mapping[str, T]) -> T:
    if value not in choices:
        raise ValueError(f"unknown {parameter} {value!r}: {suggest(str(value), choices)}")
    return choices[value]


def reference_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float32 else torch.float32


def liger(name: str) -> Any:
    """Return a layer or function of Liger's. A release without it is incompatible with the case."""
    package = importlib.import_module("liger_kernel.transformers")
    if not hasattr(package, name):
        raise ImportError(f"this liger-kernel has no {name}", name=package.__name__)
    return getattr(package, name)


def require_bitsandbytes(operation: str, device: str) -> None:
    """Skip a case on a CPU if the installed release has this operation only for GPUs."""
    import bitsandbytes

    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    if device == "cpu" and not (
        hasattr(torch.ops.bitsandbytes, operation)
        and has_kernel(f"bitsandbytes::{operation}", "CPU")
    ):
        raise Skip(f"{operation} of bitsandbytes {bitsandbytes.__version__} needs a GPU")


def require_triton(device: str) -> None:
    if device == "cpu" and not interpret_triton():
        raise Skip("on a CPU this needs Triton, with TRITON_INTERPRET=1 set before its import")
    if device == "cuda":
        _require_compiler("CC", ("gcc", "clang"), "Triton")


def require_torch_compile(device: str) -> None:
    if device == "cpu":
        _require_compiler("CXX", ("g++", "clang++"), "torch.compile on a CPU")
    else:
        require_triton(device)


def _require_compiler(variable: str, names: tuple[str, ...], user: str) -> None:
    candidates = [os.environ[variable]] if variable in os.environ else names
    if not any(map(shutil.which, candidates)):
        raise Skip(f"{user} needs a compiler: install {names[0]}, or name one in {variable}")
