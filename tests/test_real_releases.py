"""Changes that real releases made. These need a package index."""

import json
import shutil

import pytest
from projects import ROOT, Project

from tunewatch.core.settings import DEFAULT_PRELOAD

pytestmark = pytest.mark.outer

MIB = 2**20


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("releases"))
    # The user's pip configuration says where the releases are.
    del project.variables["HOME"]
    # Keeps bf16 products out of oneDNN, whose scratch space depends on the CPU.
    project.variables["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    shutil.copytree(ROOT / "benchmarks", project.folder / "benchmarks", dirs_exist_ok=True)
    project.configure({"preload": list(DEFAULT_PRELOAD)})
    return project


def sweep(project, *arguments):
    return json.loads(project.tunewatch("sweep", *arguments, "--json").stdout)


def test_ligers_fused_loss_grows_in_0_6_2_and_fails_under_no_grad_in_0_6_3(project):
    found = sweep(project, "liger-kernel", "0.6.1..0.6.4", "-b", "Fused.*liger.*trainable")
    (step,) = (
        each
        for each in found["steps"]
        if (each["metric"], each["params"]["mode"]) == ("peak_memory", "full")
    )
    assert step["version"] == "0.6.2"
    assert (step["old"] / MIB, step["new"] / MIB) == pytest.approx((2.0, 14.0), abs=0.2)
    (broken,) = (each for each in found["results"] if each["status"] != "ok")
    assert (broken["versions"]["liger-kernel"], broken["params"]["mode"]) == ("0.6.3", "no_grad")
    assert "UnboundLocalError" in broken["reason"]


def test_peft_0_12_saves_more_and_0_17_1_is_incompatible_for_just_its_own_cases(project):
    cases = ["-b", "Adapters.*'lora', 'train'", "-b", "RMSNorm.*'huggingface', 'full'"]
    found = sweep(project, "peft", "0.11.1", "0.12.0", "0.17.1", *cases)
    (step,) = (each for each in found["steps"] if each["metric"] == "saved_memory")
    assert step["version"] == "0.12.0"
    assert (step["new"] - step["old"]) / MIB == pytest.approx(2.1, abs=0.1)
    (broken,) = (each for each in found["results"] if each["status"] != "ok")
    assert (broken["benchmark"], broken["pins"]) == ("lora.Adapters", {"peft": "==0.17.1"})
    assert broken["status"] == "incompatible" and "HybridCache" in broken["reason"]
