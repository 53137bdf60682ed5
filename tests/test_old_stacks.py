"""What differs beside old releases. `scripts/stack_check.py` runs the real ones."""

import importlib.metadata
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from packaging.requirements import Requirement
from torch._C._autograd import DeviceType

from tunewatch.core import support
from tunewatch.core.stack import SUPPORTING, TRACKED, imported_versions
from tunewatch.core.status import Skip
from tunewatch.core.subject import Subject
from tunewatch.harness.failures import explain, explain_script
from tunewatch.meters.step_counts import Events
from tunewatch.workloads.models import random_model
from tunewatch.workloads.support import require_bitsandbytes


def test_installing_asks_for_no_version_of_the_measured_stack():
    declared = [*map(Requirement, importlib.metadata.requires("tunewatch"))]
    measured = [each for each in declared if each.name in (*TRACKED, *SUPPORTING)]
    assert sorted(str(each) for each in measured if not each.marker) == ["numpy", "torch"]
    of_stack = [each for each in measured if "stack" in str(each.marker)]
    assert {each.name for each in of_stack} == {*TRACKED} - {"torch"}
    assert not any(each.specifier for each in of_stack)


@pytest.mark.parametrize(
    ("version", "option"),
    [("4.46.3", "torch_dtype"), ("4.55.4", "torch_dtype"), ("5.0.0rc1", "dtype")],
)
def test_the_dtype_is_named_as_that_transformers_names_it(monkeypatch, version, option):
    models = transformers.AutoModelForCausalLM
    monkeypatch.setattr("transformers.__version__", version)
    monkeypatch.setattr(models, "from_config", lambda _, **options: options)
    assert random_model(None, torch.bfloat16, "cpu") == {option: torch.bfloat16}


@pytest.mark.parametrize(
    ("version", "is_old"),
    [("2.3.1+cu121", True), ("2.4.0a0+git1", False), ("2.13.0", False), (None, False)],
)
def test_a_torch_from_before_the_oldest_is_named(monkeypatch, version, is_old):
    monkeypatch.setattr(support, "installed_version", lambda _: version)
    assert (f"torch {version}" in (support.torch_too_old() or "")) == is_old


def test_a_trace_is_read_with_only_the_methods_that_torch_2_4_has():
    def event(name, device, start, number=0):
        facts = {"name": name, "device_type": device, "start_ns": start, "duration_ns": 5}
        facts |= {"correlation_id": number, "start_thread_id": 1}
        return SimpleNamespace(**{key: lambda value=value: value for key, value in facts.items()})

    host, gpu = DeviceType.CPU, DeviceType.CUDA
    events = Events(
        [
            event("Optimizer.step", host, 0),
            event("cudaLaunchKernel", host, 1, 7),
            event("Optimizer.step", gpu, 10),
            event("adam_kernel", gpu, 10, 7),
        ]
    )
    assert events.on_gpu == [(7, (10, 15, "adam_kernel"))]


def test_a_bitsandbytes_without_kernels_for_a_cpu_skips_its_cases(monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", SimpleNamespace(__version__="0.45.5"))
    with pytest.raises(Skip, match=r"no_such_kernel of bitsandbytes 0\.45\.5 needs a GPU"):
        require_bitsandbytes("no_such_kernel", "cpu")


@pytest.mark.parametrize(("package", "status"), [("liger_kernel", "skipped"), ("mine", "failed")])
def test_an_old_liger_that_asks_cuda_about_a_cpu_is_skipped(package, status):
    with pytest.raises((AssertionError, RuntimeError, ValueError)) as raised:
        scope = {"__name__": package, "torch": torch}
        eval("lambda: torch.cuda.get_device_properties('cpu')", scope)()
    assert explain(raised.value, Subject(), "benchmarks").status == status


@pytest.mark.parametrize(
    ("is_accepted", "message", "status"),
    [
        (False, "argument of type 'DummyObject' is not iterable", "incompatible"),
        (False, "a fault of the case's own", "failed"),
        (True, "argument of type 'DummyObject' is not iterable", "failed"),
    ],
)
def test_a_torch_that_transformers_turns_down_is_incompatible(
    monkeypatch, is_accepted, message, status
):
    monkeypatch.setattr("transformers.utils.is_torch_available", lambda: is_accepted)
    error = TypeError(message)
    for outcome in (explain(error, Subject(), "benchmarks"), explain_script(error)):
        assert outcome.status == status
        is_explained = f"does not accept torch {torch.__version__}" in outcome.reason
        assert is_explained == (status == "incompatible")


def test_a_version_in_a_shared_namespace_is_not_taken_for_each_package(monkeypatch, tmp_path):
    """Beside torch 2.10, cuda-bindings puts its own version into `cuda`."""
    (about := tmp_path / "shared_finder-1.10.2.dist-info").mkdir()
    (about / "METADATA").write_text("Name: shared-finder\nVersion: 1.10.2\n")
    (about / "top_level.txt").write_text("shared\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "shared", SimpleNamespace(__path__=[], __version__="12.9.4"))
    assert imported_versions(["shared-finder"])["shared-finder"] == "1.10.2"
