"""Every provider on a GPU, at the standard tier's sizes. pytest-xdist can share the card."""

import json
import shutil

import pytest
from projects import ROOT, Project

from tunewatch.core.settings import DEFAULT_PRELOAD

pytestmark = pytest.mark.gpu

# For each class the longest mode, which runs all that the others do.
SELECTIONS = [
    "-b Generate -p provider=huggingface-static",
    "-b Generate.*'(huggingface|speculative)'",
    "-b Generate.*assisted",
    "-b Encoder.*training -p task=mlm,classification",
    "-b Encoder.*inference -p task=mlm,classification",
    "-b Architectures -p compiled=yes -p layers=4",
    "-b Architectures",
    "-b LoRA.*axolotl -p weights=fp32,bf16,nf4",
    "-b LoRA.*axolotl.*bf16.*step -p provider=axolotl-mlp,axolotl-qkv,axolotl-o",
    "-b LoRA.*axolotl.*bf16.*step -p provider=axolotl-mlp-qkv,axolotl-mlp-o,axolotl-qkv-o",
    "-b LoRA.*(peft|liger).*nf4.*step",
    "-b Adapters",
    "-b FusedLinearCrossEntropy.*full",
    "-b kernels.CrossEntropy.*full -p reduction=mean,none",
    "-b GLU.*full",
    "-b (Norm|RoPE).*full",
    "-b Int8.*compiled",
    "-b Int8.*(eager|bitsandbytes)",
    "-b FourBit -b Linear8bitLt",
]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, device="cuda")
    for name in ("benchmarks", "src/tunewatch_subjects"):
        shutil.copytree(ROOT / name, project.folder / name, dirs_exist_ok=True)
    project.configure({"preload": list(DEFAULT_PRELOAD)})
    return project


@pytest.mark.parametrize("selection", SELECTIONS)
def test_it_runs_within_its_tolerance(project, selection):
    for result in project.results(*selection.split(), "--warmup=0", "--repeat=1"):
        print(result["benchmark"], *result["params"].values(), result["metrics"].get("error"))
        if result["status"] == "skipped":
            assert " has no " in result["reason"]
            continue
        assert result["status"] == "ok", result["log"]
        assert {"error", "time", "peak_memory"} <= set(result["metrics"]), result["absent"]
        assert "the meter failed" not in str(result["absent"])


def test_a_profile_names_the_kernels(project):
    output = project.tunewatch("profile", "-b", "RMSNorm.*liger.*full", "--json").stdout
    (profile,) = json.loads(output)["profiles"]
    kernels = {row["name"]: row["device_seconds"] for row in profile["kernels"]}
    assert any("rms_norm" in name and seconds > 0 for name, seconds in kernels.items())
    charged = sum(row["device_seconds"] for row in profile["operators"])
    assert charged == pytest.approx(sum(kernels.values()), rel=0.05)


def test_a_warm_l2_is_marked_on_the_record(project):
    (result,) = project.results("-b", "RMSNorm.*liger.*full", "--no-flush-l2")
    assert result["options"] == {"flush_l2": False}
