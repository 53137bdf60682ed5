"""Causal language models, by default with random weights so that nothing needs a network."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tunewatch.core.errors import summarize
from tunewatch.core.status import Skip

_LLAMA_SHAPES: dict[str, dict[str, Any]] = {
    "tiny-llama": {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 256,
        "initializer_range": 0.1,
    },
    "HuggingFaceTB/SmolLM2-135M": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "initializer_range": 1 / 24,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100_000,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": 0,
    },
}


def model_config(model: str) -> Any:
    """The configuration of a built-in shape, a local folder or a model on the hub."""
    from transformers import AutoConfig, LlamaConfig

    if model in _LLAMA_SHAPES:
        return LlamaConfig(**_LLAMA_SHAPES[model])
    return _fetch(AutoConfig, model)


def causal_model(model: str, pretrained: bool, dtype: torch.dtype, device: str) -> Any:
    from transformers import AutoModelForCausalLM

    if pretrained:
        loaded = _fetch(AutoModelForCausalLM, model, dtype=dtype).to(device)
    else:
        loaded = random_model(model_config(model), dtype, device)
    loaded.config.use_cache = False
    return loaded.train()


def random_model(config: Any, dtype: torch.dtype, device: str) -> Any:
    from transformers import AutoModelForCausalLM

    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def quantize_to_nf4(model: Any, device: str) -> None:
    """As QLoRA does: every linear layer but the head, with double quantisation."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    head = model.get_output_embeddings()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and layer is not head:
            packed = Linear4bit(
                layer.in_features,
                layer.out_features,
                bias=False,
                compute_dtype=layer.weight.dtype,
                quant_type="nf4",
                device="meta",
            )
            packed.bias = layer.bias
            packed.weight = Params4bit(
                layer.weight.data,
                requires_grad=False,
                compress_statistics=True,
                quant_type="nf4",
                module=packed,
            ).to(device)
            model.set_submodule(name, packed)
    # What peft looks at to choose its 4-bit layers.
    model.is_loaded_in_4bit = True


def dense_weight(weight: Any) -> torch.Tensor:
    """The values that a weight stands for, quantised or not."""
    if getattr(weight, "quant_state", None) is not None:
        from bitsandbytes.functional import dequantize_4bit

        weight = dequantize_4bit(weight.data, weight.quant_state)
    values: torch.Tensor = weight.detach()
    return values


def _fetch(loader: Any, model: str, **options: object) -> Any:
    # Cases run in a scratch folder, so a relative path means one in the project.
    folder = Path(os.environ.get("ASV_CONF_DIR", "."), model).expanduser()
    try:
        return loader.from_pretrained(str(folder) if folder.is_dir() else model, **options)
    except OSError as error:
        raise Skip(f"the model {model} cannot be loaded: {summarize(error)}") from error
