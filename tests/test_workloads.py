"""The built-in benchmarks, with the real libraries."""

import json
import shutil

import pytest
import torch
from projects import ROOT, Project

from tunewatch.core.settings import DEFAULT_PRELOAD
from tunewatch.core.stack import TRACKED, installed_version

SABOTAGE = """
from . import kernels, lora

def swap_gate_and_up():
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    apply = LigerSiLUMulFunction.apply
    LigerSiLUMulFunction.apply = lambda gate, up, *rest: apply(up, gate, *rest)

class Kernel(kernels.SwiGLU):
    def build(self, *params):
        swap_gate_and_up()
        return super().build(*params)

class Model(lora.LoRA):
    def build(self, provider, *params):
        from liger_kernel.transformers import monkey_patch
        from peft.tuners.lora import LoraLayer

        step = super().build(provider, *params)
        import gc, sys

        if provider == "liger":
            # Liger puts this name into transformers, where the reference must not pick it up.
            llama = sys.modules["transformers.models.llama.modeling_llama"]
            assert llama.apply_rotary_pos_emb is monkey_patch.liger_rotary_pos_emb
            llama.apply_rotary_pos_emb = lambda q, k, *rest, **options: (q, -k)
        else:
            for layer in gc.get_objects():
                if issubclass(type(layer), LoraLayer):
                    layer.scaling["default"] *= 8
        return step
"""


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built-in"))
    shutil.copytree(ROOT / "benchmarks", project.folder / "benchmarks", dirs_exist_ok=True)
    project.write("benchmarks/sabotage.py", SABOTAGE)
    project.configure({"preload": list(DEFAULT_PRELOAD)})
    return project


@pytest.fixture(scope="module")
def smoke(built_in):
    results = built_in.results("-b", r"^(kernels|lora)\.")
    return {
        tuple(each["params"].values())[: 3 - ("mode" in each["params"])]: each for each in results
    }


def test_every_case_is_right_and_every_meter_works(smoke):
    assert len(smoke) == 3 * 3 + 2 * 3 * 3
    for (provider, *_), result in smoke.items():
        assert result["status"] == "ok", result["reason"]
        expected = {"peak_memory", "total_memory", "saved_memory", "flops", "launches", "error"}
        expected |= {"liger": set(), "compiled": {"time"}}.get(
            provider, {"time", "first_call_time"}
        )
        assert set(result["metrics"]) == expected, result["absent"]
        assert 0 < result["metrics"]["error"] < 0.05
        assert {name: result["versions"][name] for name in TRACKED} == {
            name: installed_version(name) for name in TRACKED
        }


@pytest.mark.parametrize("provider", ["liger", "huggingface", "compiled"])
def test_swiglu_counts(smoke, provider):
    tokens, hidden, intermediate = 16, 128, 344
    forward, backward, full = (smoke[provider, mode] for mode in ("forward", "backward", "full"))
    products = 3 * 2 * tokens * hidden * intermediate
    flops = [each["metrics"]["flops"] for each in (forward, backward, full)]
    assert flops == [products, 2 * products, 3 * products]
    by_module = full["details"]["flops"]["by_module"]
    assert sorted(by_module.values()) == [products, products, products, 3 * products]
    assert full["partial"] == (["flops"] if provider == "liger" else [])
    # Fusing spares the activation's own output.
    wide = 4 if provider == "huggingface" else 3
    assert forward["metrics"]["peak_memory"] == 4 * tokens * (wide * intermediate + hidden)
    saved = wide * tokens * intermediate + tokens * hidden + 3 * hidden * intermediate
    assert full["metrics"]["saved_memory"] == 4 * saved


def test_the_interpreter_holds_on_to_no_memory(smoke):
    liger, compiled = (smoke[name, "backward"]["metrics"] for name in ("liger", "compiled"))
    assert liger["peak_memory"] == compiled["peak_memory"]


def test_lora_phases_weights_and_providers_differ_as_they_should(smoke):
    def metric(name, *case):
        return smoke[case]["metrics"][name]

    for provider in ("peft", "liger"):
        flops = [metric("flops", provider, "bf16", phase) for phase in ("forward", "backward")]
        assert sum(flops) == metric("flops", provider, "bf16", "step")
        assert metric("flops", provider, "nf4", "step") == sum(flops)
        total = [
            metric("total_memory", provider, each, "forward") for each in ("nf4", "bf16", "fp32")
        ]
        assert total[0] < total[1] < total[2]
    assert metric("saved_memory", "liger", "bf16", "step") < metric(
        "saved_memory", "peft", "bf16", "step"
    )
    opaque = " ".join(smoke["liger", "nf4", "step"]["details"]["flops"]["opaque"])
    assert all(name in opaque for name in ("rms_norm", "swiglu", "rope", "cross_entropy", "4bit"))


def test_counted_metrics_repeat_exactly(built_in, smoke):
    for again in built_in.results("-b", r"^lora.*'nf4', 'step'"):
        first = smoke[again["params"]["provider"], "nf4", "step"]
        for name in again["metrics"].keys() - {"time", "first_call_time"}:
            assert again["metrics"][name] == first["metrics"][name]


def test_a_faulty_library_ends_wrong_in_every_phase(built_in):
    patterns = ["-b", "sabotage.Kernel.*'liger'", "-b", "sabotage.Model.*'bf16'"]
    results = built_in.results(*patterns, code=1)
    assert [each["status"] for each in results] == ["wrong"] * 9, [each["log"] for each in results]


def test_a_model_in_a_folder_runs_with_its_own_weights(built_in):
    from transformers import GemmaConfig, GemmaForCausalLM

    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    GemmaForCausalLM(GemmaConfig(**shape, **heads)).save_pretrained(built_in.folder / "gemma")
    source = """
    from . import lora

    class Local(lora.LoRA):
        params = [["peft", "liger"], ["fp32"], ["step"], ["gemma"], [True], [1], [4]]
    """
    built_in.write("benchmarks/local.py", source)
    for result in built_in.results("-b", "Local"):
        assert result["status"] == "ok", result["log"]
        assert result["metrics"]["error"] < 1e-4


def test_the_built_in_smollm2_has_the_published_size():
    from tunewatch.workloads.models import model_config, random_model

    model = random_model(model_config("HuggingFaceTB/SmolLM2-135M"), torch.bfloat16, "meta")
    assert model.num_parameters() == 134_515_008


@pytest.mark.parametrize(("tier", "count"), [("standard", 27), ("full", 108)])
def test_the_larger_tiers(built_in, tier, count):
    listed = built_in.tunewatch("list", "--json", "--tier", tier, "-b", r"^(kernels|lora)\.")
    cases = json.loads(listed.stdout)["cases"]
    assert len(cases) == count
    assert min(case["params"]["seq"] for case in cases) == 1024
