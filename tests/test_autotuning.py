"""How timed jobs autotune, with Triton's own autotuner and compiler. No kernel is launched."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.outer

# Each fork is one job. Its benchmark calls no kernel, and finds the job's `best` size the quickest.
JOBS = """
import json, os, sys
from pathlib import Path
from types import SimpleNamespace

import filelock, torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from tunewatch.harness.autotuning import autotune_in_turns

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
SIZES = [16, 32, 3]

@triton.jit
def zeros(x, n, SIZE: tl.constexpr):
    tl.store(x + tl.arange(0, SIZE), 0)

@triton.jit
def ones(x, n, SIZE: tl.constexpr):
    tl.store(x + tl.arange(0, SIZE), 1)

def job(side, other, kernel, length, best):
    autotune_in_turns(Path(side), Path(other))
    kernel, sizes, found = globals()[kernel], iter(SIZES), {"benchmarks": 0, "locked": True}

    def bench(*_, **__):
        found.setdefault("compiled_ahead", len(kernel.device_caches[0][0]))
        found["benchmarks"] += 1
        try:
            filelock.FileLock("autotuning.lock").acquire(timeout=0)
            found["locked"] = False
        except filelock.Timeout:
            pass
        return [1.0 + (next(sizes) != best)] * 3

    configs = [triton.Config({"SIZE": size}) for size in SIZES]
    tuned = triton.autotune(configs, key=["n"], do_bench=bench)(kernel)
    tuned.run(torch.zeros(length), 1, grid=(1,), warmup=True)
    print(json.dumps(found | {"chosen": tuned.best_config.kwargs["SIZE"]}), flush=True)

for each in json.loads(sys.argv[1]):
    if not os.fork():
        job(*each)
        os._exit(0)
    assert not os.wait()[1]
"""


def test_a_kernel_of_both_sides_is_tuned_once_and_any_other_in_every_pair(tmp_path):
    old, new = ("old", "new"), ("new", "old")
    jobs = {
        "first": (*old, "zeros", 64, 32),
        "other side": (*new, "zeros", 64, 16),
        "later pair": (*old, "zeros", 64, 16),
        "other shape": (*new, "zeros", 128, 16),
        "other source": (*new, "ones", 64, 16),
        "other source again": (*new, "ones", 64, 32),
    }
    (tmp_path / "jobs.py").write_text(JOBS)
    printed = subprocess.check_output(
        [sys.executable, "jobs.py", json.dumps([*jobs.values()])],
        cwd=tmp_path,
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "cache"), "TRITON_INTERPRET": "0"},
    )
    found = dict(zip(jobs, map(json.loads, printed.splitlines()), strict=True))
    assert {name: (each["benchmarks"], each["chosen"]) for name, each in found.items()} == {
        "first": (3, 32),
        "other side": (0, 32),
        "later pair": (0, 32),
        "other shape": (3, 16),
        "other source": (3, 16),
        "other source again": (3, 32),
    }
    # A range of 3 cannot be compiled, and that is left to the autotuner.
    assert found["first"]["compiled_ahead"] == 2
    assert all(each["locked"] for each in found.values())


INDUCTOR = """
from pathlib import Path
from tunewatch.harness.autotuning import autotune_in_turns

autotune_in_turns(Path("old"), Path("new"))
from torch._inductor.runtime.benchmarking import benchmarker

print(type(benchmarker).benchmark_gpu.__name__)
"""


def test_the_benchmark_that_inductor_uses_takes_the_lock(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", INDUCTOR], cwd=tmp_path, text=True)
    assert printed == "call_with_lock\n"
