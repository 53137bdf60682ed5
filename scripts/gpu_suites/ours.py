"""The hand-written file's cases for tunewatch, and those of the other checks."""

import importlib
from dataclasses import replace

import tunewatch

# These are bound by launches, by memory, and by matrix products.
KERNELS = ["RMSNorm", "CrossEntropy", "SwiGLU"]


def kernel_step(kernel: str, provider: str) -> tunewatch.Step:
    from tunewatch.workloads import kernels, layer, losses

    layers = {
        "RMSNorm": lambda: kernels.rms_norm(4096, 4096, "bf16", "cuda"),
        "LayerNorm": lambda: kernels.layer_norm(4096, 4096, "bf16", "cuda"),
        "GeGLU": lambda: kernels.geglu(4096, 11008, 4, 1024, "bf16", "cuda"),
        "CrossEntropy": lambda: losses.cross_entropy(128256, 4096, "mean", "bf16", "cuda"),
        "SwiGLU": lambda: kernels.swiglu(4096, 11008, 4, 1024, "bf16", "cuda"),
    }
    return layer.layer_step(layers[kernel](), provider, "full")


class Kernel(tunewatch.Benchmark):
    param_names = ["kernel", "provider"]
    params = [[*KERNELS, "LayerNorm", "GeGLU"], ["liger", "huggingface"]]

    def build(self, kernel: str, provider: str) -> tunewatch.Step:
        return kernel_step(kernel, provider)


class DoBench:
    param_names = ["kernel"]
    params = [KERNELS]
    unit = "seconds"

    def track_median(self, kernel: str) -> float:
        """Return do_bench's median. It has no place for a reset, so that is timed too."""
        from triton.testing import do_bench

        step = kernel_step(kernel, "liger")
        reset = step.reset or (lambda: None)
        return float(do_bench(lambda: (reset(), step.run()), return_mode="median")) / 1000


class Planted(tunewatch.Benchmark):
    """Run each kernel, followed by a spin whose length the commit sets."""

    param_names = ["trial"]
    params = [[f"{KERNELS[trial % len(KERNELS)]} {trial}" for trial in range(20)]]

    def build(self, trial: str) -> tunewatch.Step:
        kernel = trial.split()[0]
        step = kernel_step(kernel, "liger")
        run = importlib.import_module("work").with_spin(kernel, step.run)
        return replace(step, run=run)


class PublishedStep(tunewatch.Benchmark):
    """The step behind Liger-Kernel's published SwiGLU memory figures."""

    param_names = ["provider", "seq"]
    params = [["huggingface", "liger"], [1024, 2048, 4096, 8192]]

    def build(self, provider: str, seq: int) -> tunewatch.Step:
        import torch

        from tunewatch.workloads import kernels, layer

        swiglu = kernels.swiglu(4096, 11008, 4, seq, "bf16", self.device)
        module, x = layer.provide(swiglu, provider), swiglu.operands.inputs[0].requires_grad_()

        def run() -> None:
            y = module(x)
            y.backward(torch.randn_like(y), retain_graph=True)

        return tunewatch.Step(run)
