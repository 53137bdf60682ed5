"""Triton on a CPU gives what torch gives, bit for bit where a GPU would."""

import pytest

pytestmark = pytest.mark.outer

SOURCE = """
import tunewatch

class Kernel(tunewatch.Benchmark):
    params = ["float32", "float16", "bfloat16"]

    def build(self, dtype):
        import torch, triton, triton.language as tl
        globals()["tl"] = tl

        @triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=[])
        @triton.jit
        def kernel(a_ptr, b_ptr, out_ptr, sum_ptr, scale, N: tl.constexpr):
            offsets = tl.arange(0, N)
            a, b = tl.load(a_ptr + offsets), tl.load(b_ptr + offsets)
            scaled = (a.to(tl.float32) * scale.to(tl.float32)).to(a.dtype)
            tl.store(out_ptr + offsets, tl.where(a > b, a * b - scaled, -a + b))
            tl.store(sum_ptr, tl.sum(tl.where(offsets < 2, a, b - b)))

        a, b = torch.randn(2, 256).to(getattr(torch, dtype))

        def run():
            out, total = torch.empty_like(a), torch.empty_like(a[0])
            kernel[(1,)](a, b, out, total, 0.3, 256)
            return out, total

        def reference():
            scaled = (a.float() * 0.3).to(a.dtype)
            return torch.where(a > b, a * b - scaled, -a + b), a[:2].sum()

        return tunewatch.Step(run, reference=reference, tolerance=0)
"""


@pytest.mark.parametrize("side", ["installed", "triton==3.3.1"])
def test_arithmetic_is_exact_and_no_time_is_reported(project, side):
    project.write("benchmarks/cases.py", SOURCE)
    results = project.results("--with", side)
    assert [each["metrics"]["error"] for each in results] == [0, 0, 0]
    for result in results:
        assert "interpreter" in result["absent"]["time"]
        assert not {"time", "first_call_time"} & set(result["metrics"])
        assert result["details"]["launches"]["by_name"]["triton kernel kernel"] == 1
