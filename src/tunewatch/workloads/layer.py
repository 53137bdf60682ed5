"""Build one layer from three providers: Liger, Hugging Face, and the latter compiled."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from tunewatch.harness.step import Step
from tunewatch.workloads.passes import Operands, passes_step
from tunewatch.workloads.support import pick, require_torch_compile, require_triton


@dataclass(frozen=True)
class Layer:
    """Two implementations with the same parameters, and what they are given."""

    huggingface: Callable[[], nn.Module]
    liger: Callable[[], nn.Module]
    operands: Operands
    tolerance: float | None = None


def provide(layer: Layer, provider: str) -> nn.Module:
    """Return the provider's module. Its weights are the same for every provider."""
    dtype, device = layer.operands.dtype, layer.operands.device
    with device:
        module = layer.huggingface().to(dtype)

    def liger() -> nn.Module:
        require_triton(device.type)
        return _with_weights_of(module, layer.liger, dtype, device)

    def compiled() -> nn.Module:
        require_torch_compile(device.type)
        # `module.compile()` silently leaves torch's own layers, such as LayerNorm, uncompiled.
        forward = module.forward
        module.forward = torch.compile(lambda *inputs: forward(*inputs))
        return module

    providers = {"liger": liger, "huggingface": lambda: module, "compiled": compiled}
    return pick("provider", provider, providers)()


def layer_step(layer: Layer, provider: str, mode: str) -> Step:
    module = provide(layer, provider)

    def exact(dtype: torch.dtype) -> nn.Module:
        return _with_weights_of(module, layer.huggingface, dtype, layer.operands.device)

    return passes_step(module, exact, layer.operands, mode, layer.tolerance)


def _with_weights_of(
    source: nn.Module, make: Callable[[], nn.Module], dtype: torch.dtype, device: torch.device
) -> nn.Module:
    with device:
        module = make().to(dtype)
    module.load_state_dict(source.state_dict())
    return module
