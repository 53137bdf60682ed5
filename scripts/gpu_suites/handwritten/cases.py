class Kernel:
    """What a careful person writes for stock asv: synchronised, and one round rather than two."""

    param_names = ["kernel"]
    params = [["RMSNorm 4096x4096", "SwiGLU 4x1024"]]
    rounds = 1
    built = False

    def setup(self, kernel: str) -> None:
        if self.built:
            return
        import torch
        from liger_kernel.transformers import LigerRMSNorm, LigerSwiGLUMLP
        from transformers import LlamaConfig

        with torch.device("cuda"):
            if kernel.startswith("RMSNorm"):
                self.module = LigerRMSNorm(4096)
            else:
                self.module = LigerSwiGLUMLP(LlamaConfig(hidden_size=4096, intermediate_size=11008))
            self.module.bfloat16()
            self.x = torch.randn(4, 1024, 4096, dtype=torch.bfloat16, requires_grad=True)
        self.upstream = torch.randn_like(self.x)
        self.cuda = torch.cuda
        self.built = True
        self.time_step(kernel)

    def time_step(self, kernel: str) -> None:
        self.module(self.x).backward(self.upstream)
        self.cuda.synchronize()

    def peakmem_step(self, kernel: str) -> None:
        self.time_step(kernel)

    def track_gpu_memory(self, kernel: str) -> int:
        self.cuda.reset_peak_memory_stats()
        self.time_step(kernel)
        return self.cuda.max_memory_allocated()
