import tunewatch

_COMPARED = {
    "provider": ["peft", "liger"],
    "weights": ["fp32", "bf16", "nf4"],
    "phase": ["forward", "backward", "step"],
}
_SMOLLM = _COMPARED | {"model": ["HuggingFaceTB/SmolLM2-135M"], "pretrained": [False], "batch": [1]}


class LoRA(tunewatch.Benchmark):
    """Rank-8 adapters on every projection of a causal language model."""

    version = "1"
    tiers = {
        "smoke": _SMOLLM | {"model": ["tiny-llama"], "seq": [4]},
        "standard": _SMOLLM | {"seq": [1024]},
        "full": _SMOLLM | {"seq": [1024, 2048, 4096, 8192]},
    }

    def build(
        self,
        provider: str,
        weights: str,
        phase: str,
        model: str,
        pretrained: bool,
        batch: int,
        seq: int,
    ) -> tunewatch.Step:
        from tunewatch.workloads.lora import lora_step

        return lora_step(provider, weights, phase, model, pretrained, batch, seq, self.device)
