import tunewatch

_COMPARED = {
    "provider": ["liger", "huggingface", "compiled"],
    "mode": ["forward", "backward", "full"],
}
_LLAMA_MLP = _COMPARED | {
    "dtype": ["bf16"],
    "hidden": [4096],
    "intermediate": [11008],
    "batch": [4],
}


class SwiGLU(tunewatch.Benchmark):
    """LigerSwiGLUMLP against LlamaMLP, eager and compiled."""

    version = "1"
    tiers = {
        "smoke": _COMPARED
        | {"dtype": ["fp32"], "hidden": [128], "intermediate": [344], "batch": [2], "seq": [8]},
        "standard": _LLAMA_MLP | {"seq": [1024]},
        "full": _LLAMA_MLP | {"seq": [1024, 2048, 4096, 8192]},
    }

    def build(
        self,
        provider: str,
        mode: str,
        dtype: str,
        hidden: int,
        intermediate: int,
        batch: int,
        seq: int,
    ) -> tunewatch.Step:
        from tunewatch.workloads import kernels, layer

        mlp = kernels.swiglu(hidden, intermediate, batch, seq, dtype, self.device)
        return layer.layer_step(mlp, provider, mode)
