"""The benchmarks that a careful person would write for stock asv."""

from typing import Any

TOKENS, HIDDEN, INTERMEDIATE, VOCAB = 4096, 4096, 11008, 128256


def make_step(kernel: str, provider: str) -> Any:
    """Build a forward and backward pass in bf16."""
    import torch
    from liger_kernel import transformers as liger
    from transformers.models.llama import modeling_llama as llama

    fused = provider == "liger"
    shape = (TOKENS, VOCAB if kernel == "CrossEntropy" else HIDDEN)
    with torch.device("cuda"):
        x = torch.randn(shape, dtype=torch.bfloat16, requires_grad=True)
        if kernel == "CrossEntropy":
            labels = torch.randint(VOCAB, (TOKENS,))
            loss = liger.LigerCrossEntropyLoss() if fused else torch.nn.CrossEntropyLoss()
            return lambda: loss(x if fused else x.float(), labels).backward()
        if kernel == "RMSNorm":
            module = (liger.LigerRMSNorm if fused else llama.LlamaRMSNorm)(HIDDEN)
        elif kernel == "LayerNorm":
            module = (liger.LigerLayerNorm if fused else torch.nn.LayerNorm)(HIDDEN, bias=True)
        else:
            activation = "silu" if kernel == "SwiGLU" else "gelu_pytorch_tanh"
            config = llama.LlamaConfig(
                hidden_size=HIDDEN, intermediate_size=INTERMEDIATE, hidden_act=activation
            )
            mlp = liger.LigerSwiGLUMLP if kernel == "SwiGLU" else liger.LigerGEGLUMLP
            module = (mlp if fused else llama.LlamaMLP)(config)
        module.bfloat16()
        upstream = torch.randn_like(x)
    return lambda: module(x).backward(upstream)


class Kernel:
    """A kernel that is built once, synchronised, and timed in one round rather than two."""

    param_names = ["kernel", "provider"]
    params = [["RMSNorm", "CrossEntropy", "SwiGLU", "LayerNorm", "GeGLU"], ["liger", "huggingface"]]
    rounds = 1
    step: Any = None

    def setup(self, *params: str) -> None:
        if self.step is None:
            import torch

            self.cuda, self.step = torch.cuda, make_step(*params)
            self.time_step()

    def time_step(self, *params: str) -> None:
        self.step()
        self.cuda.synchronize()

    def peakmem_step(self, *params: str) -> None:
        self.time_step()

    def track_gpu_memory(self, *params: str) -> int:
        self.cuda.reset_peak_memory_stats()
        self.time_step()
        return self.cuda.max_memory_allocated()
