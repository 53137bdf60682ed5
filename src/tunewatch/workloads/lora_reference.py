"""LoRA computed the trusted way: in higher precision, and with no code of peft's or Liger's."""

import copy
import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tunewatch.workloads.models import dense_weight, random_model


class Adapter(NamedTuple):
    layer: str
    a: Tensor
    b: Tensor


def labelled_matrices(adapters: list[Adapter]) -> dict[str, Tensor]:
    return {
        f"{adapter.layer}.lora_{letter} gradient": matrix
        for adapter in adapters
        for letter, matrix in (("A", adapter.a), ("B", adapter.b))
    }


class ExactModel:
    """A copy of the model in `dtype`. Quantised weights keep the values that they decode to."""

    def __init__(
        self,
        config: Any,
        weights: dict[str, Tensor],
        adapters: list[Adapter],
        scale: float,
        dtype: torch.dtype,
    ) -> None:
        self._model = random_model(copy.deepcopy(config), dtype, adapters[0].a.device.type)
        self._model.requires_grad_(False).train()
        for name, weight in weights.items():
            self._model.get_parameter(name).copy_(dense_weight(weight))
        # Attention in full precision keeps its whole score matrix, in every layer.
        for module in self._model.modules():
            if type(module).__name__.endswith("DecoderLayer"):
                module.forward = functools.partial(checkpoint, module.forward, use_reentrant=False)
        self._adapters = [
            Adapter(
                layer, *(each.detach().to(dtype, copy=True).requires_grad_() for each in (a, b))
            )
            for layer, a, b in adapters
        ]
        for adapter in self._adapters:
            _attach(self._model.get_submodule(adapter.layer), adapter, scale)

    def outputs(
        self, token_ids: Tensor, labels: Tensor, with_gradients: bool
    ) -> dict[str, Tensor | None]:
        with torch.set_grad_enabled(with_gradients):
            logits = self._model(input_ids=token_ids).logits
            loss = nn.functional.cross_entropy(
                logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
            )
        if not with_gradients:
            return {"loss": loss}
        loss.backward()
        matrices = labelled_matrices(self._adapters)
        return {"loss": loss, **{label: matrix.grad for label, matrix in matrices.items()}}


def _attach(layer: nn.Module, adapter: Adapter, scale: float) -> None:
    def add_update(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + scale * (inputs[0] @ adapter.a.T @ adapter.b.T)

    layer.register_forward_hook(add_update)
