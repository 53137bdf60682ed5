"""The step of a single layer, for any provider and mode."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tunewatch.harness.step import Step
from tunewatch.workloads.support import pick, reference_dtype, require_torch_compile, require_triton


@dataclass(frozen=True)
class Layer:
    """Two implementations with the same parameters, the input, and the output's gradient."""

    huggingface: Callable[[], nn.Module]
    liger: Callable[[], nn.Module]
    x: Tensor
    upstream: Tensor


def provide(layer: Layer, provider: str) -> nn.Module:
    """The provider's module. Its weights are the same whichever provider is asked for."""
    device = layer.x.device
    with device:
        module = layer.huggingface().to(layer.x.dtype)

    def liger() -> nn.Module:
        require_triton(device.type)
        with device:
            fused = layer.liger().to(layer.x.dtype)
        fused.load_state_dict(module.state_dict())
        return fused

    def compiled() -> nn.Module:
        require_torch_compile(device.type)
        module.compile()
        return module

    providers = {"liger": liger, "huggingface": lambda: module, "compiled": compiled}
    return pick("provider", provider, providers)()


class _Passes:
    def __init__(self, module: nn.Module, x: Tensor, upstream: Tensor) -> None:
        self._module = module
        self._x = x.detach().requires_grad_()
        self._leaves = {"input": self._x, **dict(module.named_parameters())}
        self._upstream = upstream
        self._scratch: Tensor | None = None
        self._output: Tensor | None = None

    def clear(self) -> None:
        self._output = None
        for leaf in self._leaves.values():
            leaf.grad = None

    def before_full(self) -> None:
        self.clear()
        # A copy, since some fused kernels write their result over the incoming gradient.
        self._scratch = None
        self._scratch = self._upstream.clone()

    def before_backward(self) -> None:
        # A new graph each time: backward may overwrite what forward saved.
        self.before_full()
        self._output = self._module(self._x)

    def forward(self) -> dict[str, Tensor | None]:
        return {"output": self._module(self._x)}

    def backward(self) -> dict[str, Tensor | None]:
        assert self._output is not None
        self._output.backward(self._scratch)
        return {f"{name} gradient": leaf.grad for name, leaf in self._leaves.items()}

    def full(self) -> dict[str, Tensor | None]:
        self._output = self._module(self._x)
        return {"output": self._output, **self.backward()}

    def step(self, mode: str) -> tuple[Callable[[], None], Callable[[], object]]:
        modes = {
            "forward": (self.clear, self.forward),
            "backward": (self.before_backward, self.backward),
            "full": (self.before_full, self.full),
        }
        return pick("mode", mode, modes)


def layer_step(layer: Layer, provider: str, mode: str) -> Step:
    module = provide(layer, provider)
    reset, run = _Passes(module, layer.x, layer.upstream).step(mode)

    def reference() -> object:
        dtype = reference_dtype(layer.x.dtype)
        with layer.x.device:
            exact = layer.huggingface().to(dtype)
        exact.load_state_dict(module.state_dict())
        prepare, compute = _Passes(exact, layer.x.to(dtype), layer.upstream.to(dtype)).step(mode)
        prepare()
        return compute()

    return Step(run, reset, reference, tokens=layer.x.shape[:-1].numel())


def activations(*shape: int, dtype: torch.dtype, device: str) -> Tensor:
    """Normal values with a few channels far larger, as trained models have."""
    values = torch.randn(shape, device=device)
    values[..., ::61] *= 8
    return values.to(dtype)


def gradients(*shape: int, dtype: torch.dtype, device: str) -> Tensor:
    """An upstream gradient whose size differs from token to token, and is zero for some."""
    scale = torch.randn(*shape[:-1], 1, device=device).exp()
    scale.view(-1)[::7] = 0
    return (torch.randn(shape, device=device) * scale).to(dtype)
