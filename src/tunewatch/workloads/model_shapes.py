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
_QWEN3 = {"vocab_size": 151936, "head_dim": 128, "rope_theta": 1_000_000.0}
_EXPERTS = {
    "model_type": "qwen3_moe",
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}

TINY = {
    "tiny-llama": _shape(64, 128, 1, 2, 1, **_TINY),
    "small-llama": _shape(128, 256, 2, 4, 2, **_TINY),
    "small-experts": _shape(
        64, 64, 1, 2, 1, **_TINY, **_EXPERTS | {"moe_intermediate_size": 128, "num_experts": 32}
    ),
}
SHAPES = TINY | {
    "HuggingFaceTB/SmolLM2-135M": _shape(576, 1536, 30, 9, 3, **_SMOLLM2, initializer_range=1 / 24),
    "HuggingFaceTB/SmolLM2-360M": _shape(960, 2560, 32, 15, 5, **_SMOLLM2),
    "HuggingFaceTB/SmolLM2-1.7B": _shape(
        2048, 8192, 24, 32, 32, **_SMOLLM2 | {"rope_theta": 130_000}
    ),
    "meta-llama/Llama-3.2-3B": _shape(3072, 8192, 28, 24, 8, **_LLAMA_3_2),
    "Qwen/Qwen3-0.6B": _shape(
        1024, 3072, 28, 16, 8, **_QWEN3, model_type="qwen3", tie_word_embeddings=True
    ),
    "Qwen/Qwen3-30B-A3B": _shape(2048, 6144, 48, 32, 4, **_QWEN3, **_EXPERTS),
    "mistralai/Mistral-7B-v0.3": _shape(
        4096, 14336, 32, 32, 8, model_type="mistral", vocab_size=32768, sliding_window=None
    ),
    "google/gemma-2b": _shape(
        2048, 16384, 18, 8, 1, model_type="gemma", head_dim=256, vocab_size=256000
    ),
}
POPULAR = ("Qwen/Qwen3-0.6B", "google/gemma-2b", "mistralai/Mistral-7B-v0.3", "Qwen/Qwen3-30B-A3B")
