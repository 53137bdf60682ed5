from typing import TYPE_CHECKING

import tunewatch

if TYPE_CHECKING:
    from tunewatch.workloads.layer import Layer

KERNELS = ["RMSNorm 4096x4096", "SwiGLU 4x1024"]


def kernel_layer(kernel: str, device: str) -> "Layer":
    from tunewatch.workloads import kernels

    if kernel.startswith("RMSNorm"):
        return kernels.rms_norm(4096, 4096, "bf16", device)
    return kernels.swiglu(4096, 11008, 4, 1024, "bf16", device)


class Kernel(tunewatch.Benchmark):
    param_names = ["kernel"]
    params = [KERNELS]

    def build(self, kernel: str) -> tunewatch.Step:
        from tunewatch.workloads.layer import layer_step

        return layer_step(kernel_layer(kernel, self.device), "liger", "full")


class DoBench:
    param_names = ["kernel"]
    params = [KERNELS]
    unit = "seconds"

    def track_median(self, kernel: str) -> float:
        from triton.testing import do_bench

        from tunewatch.workloads.layer import provide

        layer = kernel_layer(kernel, "cuda")
        module, x = provide(layer, "liger"), layer.operands.inputs[0].requires_grad_()
        milliseconds = do_bench(
            lambda: module(x).backward(layer.operands.upstream[0]),
            grad_to_none=[x, *module.parameters()],
            return_mode="median",
        )
        return float(milliseconds) / 1000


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
