"""Train a causal language model, with a fault planted in one of its modules.

`choices.json` may name a `fault`, and harmless variations. module_check.py and the tests run it.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

Change = Callable[[Tensor], Tensor]
TEXT = (
    "The harbour was quiet that morning, and the ferry left on time. Nobody on the quay had "
    "noticed that the tide was turning early, or that the gulls had already moved inland. "
)


class Fault(NamedTuple):
    """`module` is where it is planted. A name with {} is in the middle layer."""

    module: str
    direction: str
    plant: Callable[[Any], object]


class InBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, change: Change) -> Tensor:
        context.change = change
        return tensor.clone()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return context.change(gradients[0]), None


def of_output(change: Change) -> Callable[[nn.Module], object]:
    return lambda module: module.register_forward_hook(lambda _, __, output: change(output))


def of_gradient(change: Change) -> Callable[[nn.Module], object]:
    return lambda module: module.register_forward_pre_hook(
        lambda _, inputs: InBackward.apply(inputs[0], change)
    )


def as_forward(forward: Callable[..., Tensor]) -> Callable[[nn.Module], object]:
    return lambda module: vars(module).update(forward=forward.__get__(module))


def in_attention(change: Callable[..., tuple[Any, ...]]) -> Callable[[nn.Module], object]:
    """Change the queries, keys, values and mask of one attention."""

    def plant(target: nn.Module) -> None:
        attend = ALL_ATTENTION_FUNCTIONS["sdpa"]
        ALL_ATTENTION_FUNCTIONS["sdpa"] = lambda module, *inputs, **options: attend(
            module, *(change(*inputs) if module is target else inputs), **options
        )

    return plant


def rotated(tensor: Tensor, angle: float = 0.05) -> Tensor:
    first, second = tensor.float().chunk(2, -1)
    cos, sin = math.cos(angle), math.sin(angle)
    return torch.cat([cos * first - sin * second, sin * first + cos * second], -1).to(tensor.dtype)


def swapped_heads(tensor: Tensor) -> Tensor:
    return torch.cat([tensor[:, :2].flip(1), tensor[:, 2:]], 1)


def looking_ahead(query: Tensor, key: Tensor, value: Tensor, _: object) -> tuple[Tensor, ...]:
    seen = query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool).tril(1)
    return query, key, value, seen[None, None]


def without_first_token(gradient: Tensor) -> Tensor:
    return gradient.index_fill(1, gradient.new_zeros(1, dtype=torch.long), 0)


def norm_with_constant_scale(norm: Any, states: Tensor) -> Any:
    wide = states.float()
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + norm.variance_epsilon)
    return norm.weight * (wide * scale.detach()).to(states.dtype)


def silu_with_constant_gate(_: object, states: Tensor) -> Tensor:
    return states * states.sigmoid().detach()


def ungated(mlp: Any, states: Tensor) -> Any:
    return mlp.down_proj(mlp.act_fn(mlp.gate_proj(states)) + 0 * mlp.up_proj(states))


LAYER = "model.layers.{}"
MLP, ATTENTION, NORM = f"{LAYER}.mlp", f"{LAYER}.self_attn", f"{LAYER}.post_attention_layernorm"
FAULTS = {
    "output 5% larger": Fault(MLP, "forward", of_output(lambda output: output * 1.05)),
    "output 1% larger": Fault(f"{ATTENTION}.o_proj", "forward", of_output(lambda out: out * 1.01)),
    "epsilon ten times as large": Fault(
        "model.layers.0.input_layernorm",
        "forward",
        lambda norm: vars(norm).update(variance_epsilon=10 * norm.variance_epsilon),
    ),
    "GELU for SiLU": Fault(
        f"{MLP}.act_fn", "forward", as_forward(lambda _, states: nn.functional.gelu(states))
    ),
    "gate dropped": Fault(MLP, "forward", as_forward(ungated)),
    "other frequencies": Fault("model.rotary_emb", "forward", lambda own: own.inv_freq.pow_(1.1)),
    "output rotated": Fault(f"{MLP}.down_proj", "forward", of_output(rotated)),
    "positions shifted": Fault(NORM, "forward", of_output(lambda output: output.roll(1, 1))),
    "mask looks ahead": Fault(ATTENTION, "forward", in_attention(looking_ahead)),
    "heads swapped": Fault(
        ATTENTION, "forward", in_attention(lambda q, k, v, mask: (q, k, swapped_heads(v), mask))
    ),
    "keys rotated": Fault(
        ATTENTION, "forward", in_attention(lambda q, k, v, mask: (q, rotated(k, 0.3), v, mask))
    ),
    "gradient 5% larger": Fault(MLP, "backward", of_gradient(lambda gradient: gradient * 1.05)),
    "gradient 2% smaller": Fault(LAYER, "backward", of_gradient(lambda gradient: gradient * 0.98)),
    "weight's gradient 3% larger": Fault(
        f"{MLP}.up_proj", "backward", lambda own: own.weight.register_hook(lambda g: g * 1.03)
    ),
    "gate's derivative dropped": Fault(
        f"{MLP}.act_fn", "backward", as_forward(silu_with_constant_gate)
    ),
    "keys get no gradient": Fault(
        ATTENTION, "backward", in_attention(lambda q, k, v, mask: (q, k.detach(), v, mask))
    ),
    "norm's derivative dropped": Fault(NORM, "backward", as_forward(norm_with_constant_scale)),
    "gradient rotated": Fault(f"{ATTENTION}.o_proj", "backward", of_gradient(rotated)),
    "gradient negated": Fault(f"{ATTENTION}.q_proj", "backward", of_gradient(torch.neg)),
    "gradient shifted": Fault(
        f"{ATTENTION}.v_proj", "backward", of_gradient(lambda gradient: gradient.roll(1, 1))
    ),
    "first token masked": Fault(f"{MLP}.gate_proj", "backward", of_gradient(without_first_token)),
    "gradients of heads swapped": Fault(
        ATTENTION,
        "backward",
        in_attention(lambda q, k, v, mask: (InBackward.apply(q, swapped_heads), k, v, mask)),
    ),
}


def batches(choices: dict[str, Any], vocabulary: int) -> Tensor:
    """Return real text for a model that has a tokenizer, and else random tokens."""
    shape = 8, 2, choices.get("length", 32)
    if not Path("model/tokenizer.json").exists():
        return torch.randint(vocabulary, shape, generator=torch.Generator().manual_seed(1))
    ids = transformers.AutoTokenizer.from_pretrained("model")(TEXT * math.prod(shape[:2]) * 32)
    return torch.tensor(ids["input_ids"][: math.prod(shape)]).view(shape)


def multiply_in_fp32() -> None:
    """Round as a GPU does, which sums in fp32. Most CPUs take many times longer in bf16."""
    linear = nn.functional.linear
    vars(nn.functional)["linear"] = lambda states, weight, bias=None: linear(
        states.float(), weight.float(), bias
    ).to(states.dtype)


def train(choices: dict[str, Any]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        "model",
        dtype=choices.get("dtype", "float32"),
        attn_implementation=choices.get("attention", "sdpa"),
        use_cache=False,
    )
    model.to(device).train()
    if device == "cpu" and model.dtype is torch.bfloat16:
        multiply_in_fp32()
    if choices.get("liger"):
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama(model=model)
    if checkpointing := choices.get("checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": checkpointing == "reentrant"})
    if fault := FAULTS.get(choices.get("fault", "")):
        fault.plant(model.get_submodule(fault.module.format(model.config.num_hidden_layers // 2)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    called = torch.compile(model, backend=choices["compile"]) if "compile" in choices else model
    for ids in batches(choices, model.config.vocab_size)[: choices.get("steps", 8)].to(device):
        with torch.autocast(device, torch.bfloat16, enabled=choices.get("autocast", False)):
            loss = called(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train(json.loads(os.environ.get("CHOICES") or Path("choices.json").read_text()))
