"""The first module that departs is named, and harmless variations name none."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from forked_scripts import Script
from module_training import FAULTS
from training import loop

from tunewatch.analysis.numerics.modules.departures import Departure, first_beyond_floor
from tunewatch.core.observation import OUTPUT, Point

pytestmark = pytest.mark.outer

TRAINING = Path(__file__).parents[1] / "scripts" / "module_training.py"
SIZES = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}


def compare(folder, **new):
    script = Script(folder, TRAINING.read_text(), steps=4)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.LlamaConfig(**SIZES)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(
            script.folder / "model"
        )
    row = script.compare({"dtype": "bfloat16", "steps": 4}, **new).numerics
    assert len(script.extents) == 2
    return row


@pytest.mark.parametrize(
    ("name", "beside"),
    [
        ("output 1% larger", {"attention": "eager"}),
        ("gradient rotated", {"checkpointing": "reentrant"}),
        ("weight's gradient 3% larger", {"compile": "eager"}),
        ("other frequencies", {}),
    ],
)
def test_a_fault_is_placed_in_bf16_beside_a_harmless_change(tmp_path, name, beside):
    row, fault = compare(tmp_path, fault=name, **beside), FAULTS[name]
    assert (row.level, row.module, row.direction) == (
        "changed",
        fault.module.format(1),
        fault.direction,
    )
    curves = row.by_module[fault.direction]
    beyond = zip(curves["modules"], curves["distance"], curves["allowed"], strict=True)
    assert next(module for module, apart, most in beyond if apart > most) == row.module


EXPERTS = """
class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))

    def forward(self, states):
        # Each batch has a row of zeros, whose scores are a tie that the last bits decide.
        scores = self.router(states) + torch.arange(4) * C.get("last_bits", -1e-12)
        weights, chosen = scores.topk(2, largest=C.get("largest", True))
        outputs = torch.stack([expert(states) for expert in self.experts], 1)
        outputs = outputs[torch.arange(len(states))[:, None], chosen]
        return (outputs * weights.softmax(-1)[..., None]).sum(1)

optimizer = torch.optim.SGD((model := nn.Sequential(Experts())).parameters(), 0.1)
for batch in torch.randn(8, 6, 8) * torch.arange(6)[:, None] / 3:
    model(batch).square().mean().backward(), optimizer.step(), optimizer.zero_grad()
"""


def test_experts_whose_routing_flips_are_no_change_but_a_wrong_choice_is(tmp_path):
    row = Script(tmp_path, EXPERTS).compare(last_bits=1e-12).numerics
    assert (row.level, row.module, row.direction, row.source) == ("rounding", None, None, None)
    row = Script(tmp_path, EXPERTS).compare(largest=False).numerics
    assert row.module == "0" and "the score by which it chooses" in row.reason


BLOCKS = """
class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, states):
        return states * 2

    @staticmethod
    def backward(context, gradient):
        return gradient.mul_(2)

class Doubling(nn.Module):
    def forward(self, states):
        if C.get("in_place"):
            return InPlace.apply(states)
        return states * 2

class Embedding(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * (4 if C.get("moved") else 1)

class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        weight, self.names = torch.randn(32, 16) / 4, ["both"] if C.get("fused") else ["gate", "up"]
        for name, part in zip(self.names, weight.chunk(len(self.names))):
            setattr(self, name, nn.Linear(16, len(part), bias=False, device="meta"))
            getattr(self, name).weight = nn.Parameter(part.clone())

    def forward(self, states):
        gate, up = torch.cat([getattr(self, name)(states) for name in self.names], -1).chunk(2, -1)
        if C.get("clamped"):
            up = up.clamp(max=C["clamped"])
        return gate.sigmoid() * up

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.mlp, self.last = Doubling(), Gated(), Doubling()
        self.norm = nn.BatchNorm1d(9)

    def forward(self, states):
        return states + self.last(self.mlp(self.first(self.norm(states))))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.name = Embedding(32, 16), C.get("name", "blocks")
        setattr(self, self.name, nn.Sequential(Block(), Block()))
        self.head = nn.Linear(16, 32)

    def forward(self, ids):
        if C.get("picky") and ids is not batch:
            raise ValueError
        states = self.embedding(ids) * (1 if C.get("moved") else 4)
        return self.head(getattr(self, self.name)(states / 3 * 3 if C.get("rounded") else states))

model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for batch in torch.randint(32, (8, 4, 9)):
    nn.functional.cross_entropy(model(batch).mT, batch).backward()
    optimizer.step(), optimizer.zero_grad()
torch.save([each for each in model.buffers()], "statistics.pt")
"""
REFACTORED = {"moved": True, "fused": True, "name": "layers", "rounded": True}


def test_moved_fused_and_renamed_modules_are_no_change(tmp_path):
    row = Script(tmp_path, BLOCKS).compare(**REFACTORED).numerics
    assert (row.level, row.reason) == ("rounding", None)


def test_a_fault_among_them_is_shown_with_its_line(tmp_path):
    script = Script(tmp_path, BLOCKS)
    row = script.compare(**REFACTORED, clamped=1).numerics
    lines = (script.folder / "train.py").read_text().splitlines()
    clamp = lines.index('            up = up.clamp(max=C["clamped"])') + 1
    assert (row.module, row.direction) == ("layers.0.mlp", "forward")
    assert row.source == row.old_source == f"train.py:{clamp - 3}"
    assert row.code == [f"+ train.py:{clamp}  {lines[clamp - 1].strip()}"]


def test_a_module_that_overwrites_a_shared_gradient_is_named_and_no_other(tmp_path):
    row = Script(tmp_path, BLOCKS).compare(in_place=True).numerics
    assert (row.module, row.direction) == ("blocks.1.last", "backward")
    assert "as does blocks.0.last" in row.reason and "first" not in row.reason.partition(": it")[2]


def test_a_trial_that_fails_is_told(tmp_path):
    row = Script(tmp_path, BLOCKS).compare({"picky": True}, rounded=True).numerics
    assert row.level == "rounding" and "could not be judged one by one, as a trial" in row.reason


def scaling(scale, factor):
    hook = f"""
    def scaled(output):
        if output.requires_grad:
            return output * {scale}
        return output * {scale} + 0

    model[2].register_forward_hook(lambda _, __, output: scaled(output))
    """
    return loop(hook, f"model[3].bias.grad *= {factor}")


def test_blame_tells_two_causes_apart_and_shows_the_lines_that_ran(project, forked):
    def commit(scale, factor):
        return project.commit({"train.py": scaling(scale, factor), "choices.json": '{"steps": 4}'})

    commits = [commit(1, 1), commit(0.97, 1), commit(0.97, -1)]
    sides = f"commit={commits[0]}", f"commit={commits[-1]}"
    words = ["blame", *sides, "--metric", "numerics", "--steps", "4", "--json", "--", "train.py"]
    first, second = json.loads(project.tunewatch(*words, code=1).stdout)["causes"]
    assert (first["commit"], first["module"], second["commit"]) == (commits[1], "2", commits[2])
    assert "0.97 times" in first["reason"] and second["parameters"][0] == "3.bias"
    assert [line.split("  ")[1] for line in first["lines"]] == [
        "return output * 1",
        "return output * 0.97",
    ]
    status = project.tunewatch("status", code=(0, 1)).stdout
    assert first["reason"].partition(". ")[0] in " ".join(status.split())


def test_a_departure_is_excused_only_by_a_neighbour_that_undoes_it():
    def departure(module, owner, taker, real, is_decisive=True):
        point = Point("forward", module, OUTPUT, (4, 4))
        return Departure(point, owner, taker, 0.5, 0, 0.01, 0.03, 0.01, real, is_decisive)

    undoing = departure("attention", "attention", "", real=0.01)
    assert first_beyond_floor([departure("scale", "scale", "attention", 0.5), undoing]) is None
    # Such a tensor is not replaced, so the module after it departs because of it.
    angles = departure("rotary", "rotary", "attention", 0.5, is_decisive=False)
    assert first_beyond_floor([angles, undoing]) is angles
