"""Liger's kernels beside the Hugging Face layers that they replace."""

from typing import Any

from torch import Tensor, nn

from tunewatch.workloads.layer import Layer, activations, gradients
from tunewatch.workloads.support import DTYPES, pick


def swiglu(hidden: int, intermediate: int, batch: int, seq: int, dtype: str, device: str) -> Layer:
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

    config = LlamaConfig(
        hidden_size=hidden, intermediate_size=intermediate, hidden_act="silu", num_attention_heads=1
    )

    def liger() -> Any:
        from liger_kernel.transformers import LigerSwiGLUMLP

        return LigerSwiGLUMLP(config)

    return Layer(lambda: LlamaMLP(config), liger, *_tensors((batch, seq, hidden), dtype, device))


def rms_norm(hidden: int, tokens: int, dtype: str, device: str) -> Layer:
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    def huggingface() -> Any:
        module = LlamaRMSNorm(hidden, eps=1e-6)
        # Weights of one would hide a kernel that ignores them.
        nn.init.normal_(module.weight, mean=1.0, std=0.2)
        return module

    def liger() -> Any:
        from liger_kernel.transformers import LigerRMSNorm

        return LigerRMSNorm(hidden, eps=1e-6)

    return Layer(huggingface, liger, *_tensors((tokens, hidden), dtype, device))


def _tensors(shape: tuple[int, ...], dtype: str, device: str) -> tuple[Tensor, Tensor]:
    chosen = pick("dtype", dtype, DTYPES)
    return (
        activations(*shape, dtype=chosen, device=device),
        gradients(*shape, dtype=chosen, device=device),
    )
