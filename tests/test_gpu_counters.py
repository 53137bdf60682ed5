"""The GPU's counters when they cannot be trusted, with made-up readings."""

import gc
import math
from types import SimpleNamespace

import pytest
import torch
from projects import IDLE, Project

from tunewatch.meters import allocator, nvml
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.device_clocks import l2_bytes
from tunewatch.meters.gpu_trace import Activity, count_lost_events
from tunewatch.meters.memory import collector_paused, measure_gpu_memory


@pytest.fixture
def counters(monkeypatch):
    """Give the allocator's counters, which stand in beneath all of torch's readers."""
    counters = {
        "requested_bytes": {"all": {"current": 0, "peak": 0}},
        "reserved_bytes": {"all": {"current": 512, "peak": 512}},
    }
    monkeypatch.setattr(torch.cuda.memory, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda.memory, "_get_device_index", lambda *_, **__: 0)
    monkeypatch.setattr(torch._C, "_cuda_memoryStats", lambda _: counters, raising=False)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: None)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    return counters


@pytest.fixture
def measured(monkeypatch, counters):
    """Measure a call that takes 300 bytes beside 100, with an allocator that has one counter."""

    def measure(backend, counter):
        counters["requested_bytes"]["all"] = {"current": 0, "peak": 0}
        counters[counter] = {"all": {"current": 100, "peak": 100}}
        monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: backend)
        call = Call(lambda: counters[counter]["all"].update(peak=400), dict, on_gpu=False)
        return measure_gpu_memory(call)["peak_memory"].value

    return measure


def test_the_counters_read_as_torch_reads_them(counters):
    counters["allocated_bytes"] = {"all": {"current": 100, "peak": 400}}
    assert allocator.tensor_bytes("current") == torch.cuda.memory_allocated() == 100
    assert allocator.tensor_bytes("peak") == torch.cuda.max_memory_allocated() == 400
    assert allocator.peak_reserved_bytes() == torch.cuda.max_memory_reserved() == 512


def test_reading_the_counters_leaves_no_garbage_that_would_pass_for_growth(counters):
    with collector_paused():
        gc.collect()
        allocator.tensor_bytes("current")
        allocator.peak_reserved_bytes()
        allocator.reset_peak()
        assert gc.collect() == 0


def test_memory_is_read_from_the_counter_that_the_allocator_has(measured):
    assert measured("native", "requested_bytes") == 300
    assert measured("cudaMallocAsync", "allocated_bytes") == 300


@pytest.mark.parametrize("backend", ["native", "pluggable"])
def test_an_allocator_that_counts_nothing_gives_no_figure(measured, backend):
    with pytest.raises(Unavailable, match="counted no memory"):
        measured(backend, "other")


@pytest.mark.parametrize(
    ("calls", "kernels", "lost"),
    [
        ("cudaLaunchKernel cuLaunchKernelEx cudaMemcpyAsync cudaDeviceSynchronize", 2, 0),
        ("cudaGraphLaunch cudaDeviceSynchronize", 9, 0),
        ("cudaLaunchKernel cudaLaunchKernelExC cudaDeviceSynchronize", 1, 1),
        ("cudaStreamSynchronize cudaLaunchKernel", 1, math.inf),
    ],
)
def test_a_trace_that_lost_events_is_recognised(calls, kernels, lost):
    on_host = [(name, number) for number, name in enumerate(calls.split())]
    activities = [Activity(0, 1, "Memcpy HtoD"), *[Activity(1, 2, "gemm")] * kernels]
    assert count_lost_events(on_host, activities) == lost


def test_the_card_is_found_though_torch_does_not_know_its_uuid(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1234")
    assert nvml._current_uuid() == "GPU-1234"


def test_the_whole_cache_is_flushed_though_torch_does_not_know_its_size(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    for known, expected in [({"L2_cache_size": 50 * 2**20}, 50), ({}, 96)]:
        card = SimpleNamespace(**known)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        assert l2_bytes() == expected * 2**20


@pytest.mark.gpu
def test_memory_under_cuda_malloc_async(tmp_path):
    project = Project(tmp_path, device="cuda")
    project.variables["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    source = IDLE.replace("None", "__import__('torch').ones(1 << 20, device='cuda')")
    project.write("benchmarks/cases.py", source)
    (result,) = project.results()
    assert result["metrics"]["peak_memory"] == 4 << 20
    assert result["details"]["device_time"]["method"] == "kernel_sum"
