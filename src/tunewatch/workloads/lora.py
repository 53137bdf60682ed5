"""LoRA fine-tuning of a causal language model."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tunewatch.core.status import Skip
from tunewatch.harness.step import Step
from tunewatch.workloads.lora_reference import Adapter, ExactModel, checked_outputs
from tunewatch.workloads.models import causal_model, quantize_to_nf4
from tunewatch.workloads.support import pick, reference_dtype, require_triton

RANK = 8
ALPHA = 16
TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "nf4": torch.bfloat16}
# Rounding builds up over a model's depth, so these are looser than a single kernel's.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.25}


def lora_step(
    provider: str,
    weights: str,
    phase: str,
    model: str,
    pretrained: bool,
    batch: int,
    seq: int,
    device: str,
) -> Step:
    patch = pick("provider", provider, {"peft": lambda base, device: None, "liger": _patch_liger})
    dtype = pick("weights", weights, _DTYPES)
    base = causal_model(model, pretrained, dtype, device)
    token_ids = torch.randint(base.config.vocab_size, (batch, seq), device=device)
    labels = token_ids.clone()
    # As in instruction tuning, where the prompt is not learnt.
    labels[:, : seq // 4 + 1] = -100
    if weights == "nf4":
        quantize_to_nf4(base, device)
    frozen = dict(base.named_parameters())
    unpatched = _snapshot(sys.modules[type(base).__module__])
    patch(base, device)
    reset, run = _Training(_add_adapters(base), token_ids, labels).phase(phase)
    adapters = _seed_adapters(base)

    def outputs() -> dict[str, Tensor | None]:
        return checked_outputs(base, run, adapters, phase)

    def reference() -> dict[str, Tensor | None]:
        with unpatched():
            exact = ExactModel(base.config, frozen, adapters, ALPHA / RANK, reference_dtype(dtype))
            return exact.outputs(token_ids, labels, phase)

    return Step(run, reset, reference, batch * seq, _TOLERANCES[dtype], outputs)


class _Training:
    def __init__(self, model: nn.Module, token_ids: Tensor, labels: Tensor) -> None:
        self._model = model
        self._token_ids = token_ids
        self._labels = labels
        self._trained: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, lr=1e-4)
        self._initial: list[Tensor] = []
        self._loss: Tensor | None = None

    def phase(self, name: str) -> tuple[Callable[[], None], Callable[[], Tensor]]:
        phases = {
            "forward": (self._clear, self._forward),
            "backward": (self._before_backward, self._backward),
            "step": (self._before_step, self._step),
        }
        return pick("phase", name, phases)

    def _clear(self) -> None:
        self._loss = None
        self._optimizer.zero_grad(set_to_none=True)

    def _before_backward(self) -> None:
        self._clear()
        self._loss = self._forward()

    @torch.no_grad()
    def _before_step(self) -> None:
        """Every step starts from the same weights, or `error` would depend on how many ran."""
        self._clear()
        if self._initial:
            torch._foreach_copy_(self._trained, self._initial)
        else:
            self._initial = [each.clone() for each in self._trained]

    def _forward(self) -> Tensor:
        loss: Tensor = self._model(input_ids=self._token_ids, labels=self._labels).loss
        return loss

    def _backward(self) -> Tensor:
        assert self._loss is not None
        self._loss.backward()
        return self._loss

    def _step(self) -> Tensor:
        loss = self._forward()
        loss.backward()
        self._optimizer.step()
        return loss


def _patch_liger(base: Any, device: str) -> None:
    require_triton(device)
    from liger_kernel.transformers import monkey_patch

    kind = base.config.model_type
    if kind not in monkey_patch.MODEL_TYPE_TO_APPLY_LIGER_FN:
        raise Skip(f"this liger-kernel has no patch for {kind} models")
    monkey_patch._apply_liger_kernel_to_instance(base)


def _add_adapters(base: Any) -> nn.Module:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=RANK,
        lora_alpha=ALPHA,
        lora_dropout=0.0,
        bias="none",
        target_modules=list(TARGETS),
    )
    model: nn.Module = get_peft_model(base, config)
    return model.train()


def _seed_adapters(base: nn.Module) -> list[Adapter]:
    """Find the adapters and give them values that do not depend on how peft draws its own."""
    generator = torch.Generator().manual_seed(0)
    adapters = []
    layer: Any
    for name, layer in base.named_modules():
        if hasattr(layer, "lora_A"):
            adapter = Adapter(name, layer.lora_A["default"].weight, layer.lora_B["default"].weight)
            # B too: peft starts it at zero, which makes every gradient of A zero.
            for matrix, deviation in ((adapter.a, adapter.a.shape[1] ** -0.5), (adapter.b, 0.02)):
                matrix.data.copy_(torch.randn(matrix.shape, generator=generator) * deviation)
            adapters.append(adapter)
    return adapters


def _snapshot(module: object) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A way back to this state of a module, since Liger replaces names in it for everyone."""
    original = dict(vars(module))

    @contextlib.contextmanager
    def restored() -> Iterator[None]:
        patched = dict(vars(module))
        vars(module).update(original)
        try:
            yield
        finally:
            vars(module).update(patched)

    return restored
