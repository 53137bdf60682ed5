"""The GPU's counters when they cannot be trusted, with made-up readings."""

import math
from types import SimpleNamespace

import pytest
import torch
from projects import IDLE, Project

from tunewatch.meters import nvml
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.device_clocks import l2_bytes
from tunewatch.meters.gpu_trace import Activity, count_lost_events
from tunewatch.meters.memory import measure_gpu_memory


@pytest.fixture
def measured(monkeypatch):
    """Measure a call that takes 300 bytes beside 100, with an allocator that has one counter."""

    def measure(backend, counter):
        stats = {"requested_bytes.all.current": 0, "requested_bytes.all.peak": 0}
        stats |= {f"{counter}.all.current": 100, "reserved_bytes.all.peak": 512}
        monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: backend)
        monkeypatch.setattr(torch.cuda, "memory_stats", lambda _: dict(stats))
        monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: None)
        call = Call(lambda: stats.update({f"{counter}.all.peak": 400}), dict, on_gpu=False)
        return measure_gpu_memory(call)["peak_memory"].value

    return measure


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
