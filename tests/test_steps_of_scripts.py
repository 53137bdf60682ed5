"""What a step is under each way of training, and what is wrong with a single run."""

import re
import statistics
import sys

import pytest
from forked_scripts import WITH_TRAINERS, Script

from tunewatch.core.device import choose_device
from tunewatch.core.errors import UsageError
from tunewatch.core.support import require_supported_system
from tunewatch.runners.script.masking import Masking
from tunewatch.runners.script.process import ScriptProcess

pytestmark = pytest.mark.outer

KIB, MIB = 2**10, 2**20
# Both layers multiply once forwards and twice backwards.
FLOPS = 3 * 2 * 32 * (16 * 64 + 64 * 32)
MODEL = """
import time
model = nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 32))

def loss_of(model):
    ids = torch.randint(32, (4, 9))
    return nn.functional.cross_entropy(model(ids[:, :-1]).float().mT, ids[:, 1:])
"""
LOOP = """
optimizer, kept = torch.optim.AdamW(model.parameters(), C.get("lr", 0.001)), []
for step in range(C.get("steps", 12)):
    time.sleep(C.get("pause", 0) * (step % 4 == 0))
    kept.append(bytearray(C.get("leak", 0)))
    (loss_of(model) * C.get("scale", 1)).backward()
    optimizer.step()
    C.get("stale") or optimizer.zero_grad()
"""


def watched(outcome):
    return outcome.observation["ranks"][0]


DEEPSPEED = """
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", DS_ACCELERATOR="cpu")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=os.environ["PET_MASTER_PORT"])
torch.distributed.init_process_group("gloo")
import deepspeed
# Compiling its faster way to add up across ranks would take half a minute.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
groups = [{"params": model[0].parameters(), "weight_decay": 0}, {"params": model[1:].parameters()}]
zero = {"stage": C["stage"], "reduce_bucket_size": 10000}
settings = {"train_batch_size": 8, "gradient_accumulation_steps": 2, "zero_optimization": zero}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=settings)
for step in range(10):
    losses = []
    for _ in range(2):
        time.sleep(0.01)
        losses.append(loss_of(engine))
        engine.backward(losses[-1])
        engine.step()
    print(f"loss {sum(losses).item() / 2:.6f}")
"""


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepspeed_takes_one_step_for_all_its_groups(tmp_path, stage):
    outcome = Script(tmp_path, WITH_TRAINERS + MODEL + DEEPSPEED).run(stage=stage)
    assert (outcome.status, outcome.covered.steps) == ("ok", 10), outcome.log
    assert (
        outcome.metrics["flops"].value == 2 * FLOPS and min(outcome.metrics["time"].samples) > 0.02
    )
    for step in watched(outcome):
        assert step["loss"] == pytest.approx(float(step["logged"]["loss"]), abs=1e-5)
        assert len(step["gradients"]["of"]) == len(step["update"]["of"]) == 5


IN_BACKWARD = """
optimizers = {weight: torch.optim.AdamW([weight]) for weight in model.parameters()}
for weight in optimizers:
    weight.register_post_accumulate_grad_hook(
        lambda weight: (optimizers[weight].step(), optimizers[weight].zero_grad())[0]
    )
for _ in range(12):
    loss_of(model).backward()
"""
BY_HAND = """
for _ in range(12):
    loss_of(model).backward()
    for weight in model.parameters():
        weight.data -= 0.1 * weight.grad
    model.zero_grad()
"""
AFTER_AN_ERROR = """
from accelerate import find_executable_batch_size

class Hungry(torch.optim.SGD):
    def step(self):
        if self.defaults["lr"] > 0.1:
            raise RuntimeError("CUDA out of memory.")
        super().step()

@find_executable_batch_size(starting_batch_size=11)
def train(batch_size):
    optimizer = Hungry(model.parameters(), batch_size / 100)
    for _ in range(12):
        model.zero_grad(), loss_of(model).backward(), optimizer.step()

train()
"""
SHARDED = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
"""


@pytest.mark.parametrize(
    "source",
    [IN_BACKWARD, BY_HAND, AFTER_AN_ERROR, SHARDED + LOOP],
    ids=["in backward", "by hand", "after an error", "FSDP2"],
)
def test_other_ways_to_update_have_whole_steps(tmp_path, source):
    outcome = Script(tmp_path, MODEL + source).run()
    assert (outcome.status, outcome.covered.steps) == ("ok", 12), outcome.log
    assert outcome.metrics["flops"].value == FLOPS and outcome.metrics["launches"].value > 10
    assert 10 * KIB < outcome.metrics["peak_memory"].value < outcome.metrics["total_memory"].value
    assert [len(step["update"]["of"]) for step in watched(outcome)] == [5] * 8


SEVERAL = """
import bitsandbytes

class WithClosure(torch.optim.SGD):
    def step(self):
        return super().step(lambda: None)

optimizers = [
    torch.optim.AdamW(model[0].parameters(), fused=True),
    bitsandbytes.optim.AdamW8bit(model[1].parameters(), C["lr"], min_8bit_size=1),
    WithClosure(model[3].parameters(), lr=1),
]
for _ in range(8):
    loss_of(model).backward(), [each.step() for each in optimizers], model.zero_grad()
"""


def test_fused_8_bit_and_closure_optimizers_share_a_step(tmp_path):
    found = Script(tmp_path, MODEL + SEVERAL).compare({"lr": 0.001}, lr=0.00105)
    assert (found.numerics.step, found.numerics.parameters) == (1, ["1.weight", "1.bias"])
    assert [len(step["update"]["of"]) for step in watched(found.first[0])] == [5] * 8


SCALED = """
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu", C["scale"])
for _ in range(12):
    with torch.autocast("cpu", torch.float16):
        scaler.scale(loss_of(model)).backward()
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
"""


def test_a_loss_scale_is_no_change_and_a_skipped_step_is_one_of_its_own(tmp_path):
    script = Script(tmp_path, MODEL + SCALED)
    assert script.compare({"scale": 2**16}, scale=2**12).numerics.verdict == "same"
    steps = watched(script.run(scale=2**21))
    skipped = ["is_skipped" in step["resolved"] for step in steps]
    assert skipped[0] and not skipped[-1] and all(3 < step["loss"] < 4 for step in steps)


def test_the_time_is_the_mean_with_what_comes_every_fourth_step(tmp_path):
    time = Script(tmp_path, MODEL + LOOP).run(pause=0.04, steps=16).metrics["time"]
    assert time.value == statistics.fmean(time.samples) > 0.04 / 6


WORKERS = """
class Samples(torch.utils.data.Dataset):
    __len__ = lambda _: 40

    def __getitem__(self, number):
        self.kept = getattr(self, "kept", None) or b"1" * C["bytes"]
        time.sleep(C["pause"])
        return number

optimizer = torch.optim.AdamW(model.parameters())
for _ in torch.utils.data.DataLoader(Samples(), num_workers=1):
    loss_of(model).backward(), optimizer.step(), optimizer.zero_grad()
"""


def test_a_loaders_workers_count_in_time_and_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("tunewatch.runners.script.turns._LEAST_LATER_SECONDS", 0.5)
    script, old = Script(tmp_path, MODEL + WORKERS), {"pause": 0.016, "bytes": 1}
    found = script.compare(old, ["time", "host_memory"], pause=0.024, bytes=200 * MIB)
    assert found.time.verdict == found.host_memory.verdict == "regressed"
    assert found.host_memory.new - found.host_memory.old == pytest.approx(200 * MIB, rel=0.1)


@pytest.mark.parametrize(("steps", "verdict"), [(12, "same"), (50, "regressed")])
def test_a_leak_is_judged_by_its_sum_over_the_run(tmp_path, steps, verdict):
    script, old = Script(tmp_path, MODEL + LOOP), {"leak": 3 * KIB, "steps": steps}
    row = script.compare(old, ["memory_growth"], leak=98 * KIB).memory_growth
    assert row.verdict == verdict
    assert verdict == "same" or re.fullmatch(
        r"that is 4\.\d+ MiB over the 50 steps of the run", row.reason
    )


def test_the_profiler_leaves_a_model_of_too_many_tensors_alone(tmp_path):
    many = "model[0].more = nn.ParameterList(torch.ones(2) for _ in range(5000))\n"
    outcome = Script(tmp_path, MODEL + many + LOOP, steps=4).run(steps=4)
    assert outcome.status == "ok" and "over 4,000 tensors" in outcome.absent["flops"]


def test_a_meter_that_saw_nothing_reports_no_zero(tmp_path):
    source = MODEL + "loss_of = lambda model: model[1].bias.square().sum()" + LOOP
    outcome = Script(tmp_path, source).run()
    assert "flops" not in outcome.metrics and outcome.absent["flops"] == "its meter saw nothing"


@pytest.mark.parametrize(
    ("first_lines", "words"),
    [
        ("from torch.distributed.run import main\nmain(['--nnodes=2', 'x.py'])", "several nodes"),
        (
            "torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True",
            "CUDA graph",
        ),
    ],
)
def test_what_cannot_be_watched_is_refused_at_once(tmp_path, first_lines, words):
    outcome = Script(tmp_path, MODEL + first_lines + LOOP).run()
    assert outcome.status == "failed" and words in outcome.reason


def test_macos_and_rocm_are_refused(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("cuda: str = None\nhip: str = '7.1'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.raises(UsageError, match="ROCm: give --device cpu"):
        choose_device("auto")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="only on Linux"):
        require_supported_system()


LABELLED = """
from transformers import LlamaConfig, LlamaForCausalLM
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
model = LlamaForCausalLM(LlamaConfig(vocab_size=32, pad_token_id=0, **sizes))

def loss_of(model):
    ids = torch.randint(1, 32, (2, 8)) * (torch.arange(8) < 5)
    labels = torch.full_like(ids, -100) if C.get("unlabelled") else ids
    return model(input_ids=ids, attention_mask=ids > 0, labels=labels).loss
"""


@pytest.mark.parametrize(
    ("model", "choices", "reason", "note"),
    [
        ("", {"lr": 0}, "no weight moves, as the learning rate is 0", None),
        ("", {"scale": 0}, "every gradient is zero, so nothing is learnt", None),
        (LABELLED, {"unlabelled": True}, "no token has a label, so nothing is learnt", None),
        ("", {"stale": True}, None, "The gradients are never cleared"),
        (LABELLED, {}, None, "Padding is learnt: 48 of 112 labels"),
    ],
    ids=["no rate", "no gradient", "no label", "never cleared", "padding"],
)
def test_a_single_run_that_is_broken_says_so(tmp_path, model, choices, reason, note):
    outcome = Script(tmp_path, MODEL + model + LOOP).run(**choices)
    assert (outcome.status, outcome.reason) == ("wrong" if reason else "ok", reason)
    assert [each[: len(note)] for each in outcome.notes] == ([note] if note else [])


def test_no_report_is_masked_while_a_step_is_timed(tmp_path, monkeypatch):
    events, take = [], ScriptProcess._take

    def noting(process, connection, message):
        events.append(message["event"])
        take(process, connection, message)

    monkeypatch.setattr(ScriptProcess, "_take", noting)
    monkeypatch.setattr(Masking, "drop_secrets", lambda *_: events.append("masking"))
    Script(tmp_path, MODEL + LOOP).run()
    assert events[: events.index("masking")].count("step") == 8
