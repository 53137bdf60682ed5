"""Each meter against an answer worked out by hand, on a CPU and on a GPU."""

import cProfile
import importlib
import itertools
import os
import statistics
import sys
import time

import pytest
import torch

from tunewatch import Step
from tunewatch.core.metric import METRICS, OF_COMPILER, OF_SCRIPTS
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.harness.built_case import BuiltCase
from tunewatch.meters import contention, host_memory, memory
from tunewatch.meters.call import Call
from tunewatch.meters.flops import measure_flops
from tunewatch.meters.growth import measure_growth
from tunewatch.meters.python_calls import PythonCalls, modules_by_file

M, K, N = 64, 96, 160
FLOAT = 4


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def measure(step, device):
    return BuiltCase(step, device).measure(Effort(budget=0.1))


def values(step, device):
    return {name: each.value for name, each in measure(step, device).metrics.items()}


def test_a_matrix_product_exactly(device):
    a, b = torch.randn(M, K, device=device), torch.randn(K, N, device=device)
    outcome = measure(Step(lambda: a @ b, reference=lambda: a.double() @ b.double()), device)
    found = {name: each.value for name, each in outcome.metrics.items()}
    assert outcome.status is Status.OK
    assert found["flops"] == 2 * M * K * N
    assert not outcome.metrics["flops"].partial
    assert found["peak_memory"] == M * N * FLOAT
    assert found["saved_memory"] == 0
    assert 0 < found["error"] < 1e-6
    if device == "cpu":
        assert outcome.metrics["launches"].details["by_name"] == {"aten::matmul": 1}


def test_every_metric_is_either_measured_or_explained(device):
    x = torch.randn(1 << 20, device=device)
    outcome = measure(Step(x.exp, reference=x.double().exp), device)
    gpu_only = {"device_time", "reserved_memory", "energy"}
    assert set(outcome.absent) == {
        *OF_SCRIPTS,
        *OF_COMPILER,
        *(gpu_only if device == "cpu" else ()),
    }
    assert set(outcome.metrics) == set(METRICS) - set(outcome.absent)


def test_total_memory_counts_each_weight_and_input_once(device):
    x = torch.randn(1000, device=device)
    without = values(Step(x.exp), device)["total_memory"]
    weight = torch.zeros(50_000, device=device)
    view = weight[10:]
    assert values(Step(x.exp), device)["total_memory"] - without == view.untyped_storage().nbytes()


def test_the_peak_is_of_what_lives_at_once(device):
    def run():
        for size in (1000, 3000, 2000):
            torch.empty(size, device=device)

    assert values(Step(run), device)["peak_memory"] == 3000 * FLOAT


def test_memory_that_the_call_frees_first_offsets_what_it_takes(device):
    held = []

    def reset():
        held[:] = [torch.empty(5000, device=device)]

    def run():
        held.clear()
        return torch.empty(6000, device=device)

    assert values(Step(run, reset), device)["peak_memory"] == 1000 * FLOAT


def test_forward_and_backward_of_a_layer(device):
    layer = torch.nn.Sequential(torch.nn.Linear(K, N, bias=False, device=device))
    x = torch.randn(M, K, device=device, requires_grad=True)
    upstream = torch.randn(M, N, device=device)
    outcome = measure(Step(lambda: layer(x).backward(upstream), reset=layer.zero_grad), device)
    flops = outcome.metrics["flops"]
    assert flops.value == 3 * 2 * M * K * N
    assert flops.details["by_operator"] == {"aten.mm": flops.value}
    assert flops.details["by_module"]["Sequential.*"] == flops.value
    assert outcome.metrics["saved_memory"].value == (M * K + K * N) * FLOAT


def test_a_storage_saved_twice_counts_once_and_a_reused_address_twice(device):
    x = torch.randn(1000, device=device, requires_grad=True)

    def two_graphs():
        for _ in range(2):
            x.exp()

    assert values(Step(lambda: x * x), device)["saved_memory"] == 1000 * FLOAT
    assert values(Step(two_graphs), device)["saved_memory"] == 2000 * FLOAT


def test_attention_with_grouped_queries_is_counted(device):
    heads, seq, size = 4, 32, 64
    q, k, v = (
        torch.randn(1, count, seq, size, device=device, dtype=torch.bfloat16, requires_grad=True)
        for count in (heads, 2, 2)
    )

    def run():
        torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True).sum().backward()

    assert values(Step(run), device)["flops"] == (2 + 5) * 2 * heads * seq * seq * size


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm"])
def test_a_product_with_another_type_of_output_is_counted(name):
    # Only a GPU can compute these, so the tensors have shapes and no values.
    batch = [1] if name == "bmm" else []
    shapes = [[M, N], [M, K], [K, N]] if name == "addmm" else [[*batch, M, K], [*batch, K, N]]
    given = [torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes]
    call = Call(lambda: getattr(torch, name)(*given, out_dtype=torch.float32), dict, on_gpu=False)
    assert measure_flops(call).value == 2 * M * K * N


def test_names_that_pythons_lookup_cache_keeps_are_no_leak():
    numbers = itertools.count()

    def look_up():
        for number in itertools.islice(numbers, 80):
            # Names of many lengths get many addresses, and so fill many places in the cache.
            padding = "x" * (number % 90)
            getattr(Step, f"{number}_{padding}", None)
        time.sleep(0.03)

    sys._clear_type_cache()
    assert measure_growth(Call(look_up, dict, on_gpu=False)).value == 0


def test_reading_the_live_bytes_leaves_none_behind():
    with memory.collector_paused():
        levels = [host_memory.live() for _ in range(101)]
    assert statistics.median(b - a for a, b in itertools.pairwise(levels)) < 200


def test_a_custom_operator_makes_the_flops_partial():
    @torch.library.custom_op("demo::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    a = torch.randn(M, M)
    flops = measure(Step(lambda: double(a @ a)), "cpu").metrics["flops"]
    assert (flops.value, flops.partial, flops.details["opaque"]) == (
        2 * M**3,
        True,
        ["demo.double"],
    )
    assert "custom kernels" in measure(Step(lambda: double(a)), "cpu").absent["flops"]


def test_launches_are_those_of_the_call_alone(device):
    x = torch.randn(1000, device=device)
    assert values(Step(lambda: x.exp().sin().cos(), reset=x.tanh), device)["launches"] == 3


def test_a_sleep_takes_its_time_and_a_reset_takes_none():
    found = values(Step(lambda: time.sleep(0.02), reset=lambda: time.sleep(0.1)), "cpu")
    assert 0.02 <= found["time"] < 0.06


def test_a_step_that_is_slow_only_on_its_first_call():
    delays = itertools.chain([0.3], itertools.repeat(0.001))
    outcome = measure(Step(lambda: time.sleep(next(delays))), "cpu")
    assert outcome.metrics["first_call_time"].value >= 0.3
    assert max(outcome.metrics["time"].samples) < 0.3
    assert 0.001 <= outcome.metrics["time"].value < 0.03


def test_a_reset_comes_before_every_call(device):
    calls = []
    x = torch.ones(4, device=device)
    measure(Step(lambda: calls.append("run") or x.exp(), lambda: calls.append("reset")), device)
    assert calls[0] == "reset"
    assert ("run", "run") not in itertools.pairwise(calls)


def test_a_step_that_defeats_one_meter_keeps_the_others():
    x = torch.randn(8)
    outcome = measure(Step(lambda: torch.func.grad(lambda y: y.sin().sum())(x)), "cpu")
    assert outcome.status is Status.OK
    assert "saved tensor hooks" in outcome.absent["saved_memory"]
    assert {"time", "peak_memory", "launches"} <= set(outcome.metrics)


def test_calls_are_counted_with_a_profiler_that_imports_as_it_is_switched(monkeypatch):
    """The profiler of Python 3.12 and later does that, and refuses to be started twice."""

    class Importing(cProfile.Profile):
        is_on = False

        def enable(self):
            __import__("sys")
            assert not self.is_on
            self.is_on = True
            super().enable()

        def disable(self):
            __import__("sys")
            self.is_on = False
            super().disable()

    def work():
        __import__("json")

    monkeypatch.setattr(cProfile, "Profile", Importing)
    calls = PythonCalls()
    with calls.counting():
        work()
        work()
    assert calls.counts[work.__code__] == 2
    assert {name for _, name in calls.imports} == {"json"}


def test_modules_that_are_imported_later_or_again_are_found_by_their_files(tmp_path, monkeypatch):
    file = tmp_path / "latecomer.py"
    file.write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    assert str(file) not in modules_by_file()
    for _ in range(2):
        module = importlib.import_module("latecomer")
        assert modules_by_file()[str(file)] is vars(module)
        del sys.modules["latecomer"]
    assert modules_by_file()[pytest.__file__] is vars(pytest)


def test_a_move_to_a_core_leaves_the_thread_free_and_passes_over_a_forbidden_one(monkeypatch):
    allowed, seen, set_affinity = os.sched_getaffinity(0), [], os.sched_setaffinity

    def noting(thread, cores):
        set_affinity(thread, cores)
        seen.append(contention.present_core() if len(cores) == 1 else cores)

    monkeypatch.setattr(os, "sched_setaffinity", noting)
    for core in (max(allowed), min(allowed), max(allowed) + 1):
        contention.move_to(core)
    assert seen[::2] == [max(allowed), min(allowed)] and os.sched_getaffinity(0) == allowed
