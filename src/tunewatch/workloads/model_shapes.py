"""Models that can be built without a network or a token, as transformers' configurations."""

from typing import Any


def _shape(
    hidden: int, intermediate: int, layers: int, heads: int, key_heads: int, **more: object
) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        **more,
    }


_TINY = {"vocab_size": 256, "initializer_range": 0.1}
_SMOLLM2 = {
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100_000,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_LLAMA_3_2 = {
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500_000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "tie_word_embeddings": True,
}

TINY = {
    "tiny-llama": _shape(64, 128, 1, 2, 1, **_TINY),
    "small-llama": _shape(128, 256, 2, 4, 2, **_TINY),
}
SHAPES = TINY | {
    "HuggingFaceTB/SmolLM2-135M": _shape(576, 1536, 30, 9, 3, **_SMOLLM2, initializer_range=1 / 24),
    "HuggingFaceTB/SmolLM2-360M": _shape(960, 2560, 32, 15, 5, **_SMOLLM2),
    "HuggingFaceTB/SmolLM2-1.7B": _shape(
        2048, 8192, 24, 32, 32, **_SMOLLM2 | {"rope_theta": 130_000}
    ),
    "meta-llama/Llama-3.2-3B": _shape(3072, 8192, 28, 24, 8, **_LLAMA_3_2),
    "google/gemma-2b": _shape(
        2048, 16384, 18, 8, 1, model_type="gemma", head_dim=256, vocab_size=256000
    ),
}
