"""A script is followed to its last line, and all that it leaves is compared."""

import pytest
from forked_scripts import WITH_TRAINERS, Script

from tunewatch.core.coverage import Covered

pytestmark = pytest.mark.outer

MIB = 2**20

PLAIN = """
import copy, datetime, tempfile, time
from torch.utils.data import DataLoader, TensorDataset

def loader(count):
    inputs = torch.randint(32, (count, 6))
    return DataLoader(TensorDataset(inputs, inputs[:, 0] % 4), batch_size=8)

def make():
    layers = nn.Embedding(32, 8), nn.Flatten(), nn.Linear(48, 16), nn.BatchNorm1d(16)
    return nn.Sequential(*layers, nn.Linear(16, 4))

model, train, test = make(), loader(C.get("samples", 48)), loader(C.get("tests", 64))
average, optimizer = copy.deepcopy(model), torch.optim.AdamW(model.parameters(), 0.02)
if C.get("reordered"):
    order = [*range(0, len(test.dataset), 2), *range(1, len(test.dataset), 2)]
    test = DataLoader(torch.utils.data.Subset(test.dataset, order), batch_size=8)
labels_of_test = torch.stack([test.dataset[n][1] for n in range(min(256, len(test.dataset)))])
model[3].momentum = C.get("momentum", 0.1)
if C.get("rounded"):
    model[2].register_forward_hook(lambda _, __, output: output * 3 / 3)
for epoch in range(C.get("epochs", 2)):
    for inputs, labels in train:
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        for kept, weight in zip(average.parameters(), model.parameters()):
            kept.data.lerp_(weight.data, float(C.get("decay", 0.1)))
state = {name: each for name, each in model.state_dict().items() if name != C.get("unsaved")}
more = {"more": torch.ones(C["more"])} if "more" in C else {}
torch.save({"model": state, "at": time.time(), **more}, C.get("file", "model.pt"))
loaded = make()
loaded.load_state_dict({n: t for n, t in state.items() if n != C.get("unloaded")}, strict=False)
if C.get("uninitialised"):
    loaded[4].bias.data += time.time_ns() % 1009 + 9
loaded.train(C.get("trains", False))
if "pause" in C:
    loaded.register_forward_hook(lambda *_: (time.sleep(C["pause"]), torch.ones(C["scratch"]))[0])
with torch.no_grad():
    guesses = torch.cat([loaded(inputs + C.get("shift", 0) & 31).argmax(-1) for inputs, _ in test])
with open("guesses.csv", "w") as file:
    file.writelines(f"{g}\\n" for g in guesses.roll(C.get("roll", 0)).tolist())
with open(f"report-{datetime.datetime.now():%Y%m%d-%H%M%S}.json", "w") as file:
    facts = {"at": str(datetime.datetime.now()), "folder": tempfile.mkdtemp()}
    json.dump(facts | {"runtime": time.time() % 1}, file)
with open("steps.csv", "w") as file:
    ticks = (time.perf_counter_ns() % 997 * C["tick"] for _ in range(40 * ("tick" in C)))
    print("dt", *ticks, sep="\\n", file=file)
right = guesses == labels_of_test
print(f"accuracy: {right.float().mean() * C.get('shown', 1):.3f}, took {time.time() % 1:.3f}")
assert not C.get("crash"), "the last line"
"""
# With so many steps, and this many as the most that run whole, a run is shortened.
# Each further epoch then has one step.
LONG, WHOLE_STEPS = {"samples": 8000, "tests": 8000}, 16


@pytest.fixture(autouse=True)
def _few_whole_steps(monkeypatch):
    monkeypatch.setattr("tunewatch.runners.script.shortening.MOST_WHOLE_STEPS", WHOLE_STEPS)


@pytest.mark.parametrize(
    ("size", "covered"),
    [({}, Covered(12, 12, True, True, True)), (LONG, Covered(17, None, True, True, True))],
)
def test_a_loop_reaches_its_end_and_times_and_paths_in_files_are_no_change(tmp_path, size, covered):
    script = Script(tmp_path, PLAIN)
    found = script.compare(size)
    assert (found.numerics.level, found.numerics.reason, script.extents) == ("identical", None, [])
    assert found.judged.covered == covered
    assert [path.name for path in script.folder.iterdir()] == ["train.py"]


def test_another_order_in_a_shortened_evaluation_is_no_change(tmp_path):
    assert Script(tmp_path, PLAIN).compare(LONG, reordered=True).numerics.verdict == "same"


def test_a_column_that_follows_the_clock_is_no_change_whatever_its_name(tmp_path):
    assert Script(tmp_path, PLAIN).compare({"tick": 0.1}, tick=9.1).numerics.level == "identical"


def test_other_rounding_is_no_change_at_the_end(tmp_path):
    assert Script(tmp_path, PLAIN).compare(rounded=True).numerics.level == "rounding"


@pytest.mark.parametrize(
    ("both", "fault", "what", "words"),
    [
        ({}, {"momentum": 0}, "update", "3.running_mean has not moved"),
        ({}, {"decay": "nan"}, "update", "are not finite"),
        ({}, {"epochs": 3, "samples": 40}, "settings", "samples in an epoch is 40 in place of 48"),
        (LONG, {"unloaded": "4.weight"}, "evaluation", "4.weight has other values"),
        (LONG, {"trains": True, "rounded": True}, "evaluation", "the outputs are off by"),
        ({}, {"uninitialised": True}, "evaluation", "4.bias has other values"),
        ({}, {"shift": 1}, "evaluation", "The evaluation after step 12 gets other samples"),
        ({}, {"unsaved": "3.running_var"}, "evaluation", "no longer holds model.3.running_var"),
        ({}, {"file": "last.pt"}, "files", "model.pt is no longer written"),
        ({}, {"roll": 1}, "files", "In guesses.csv, column 1 has other values"),
        ({}, {"shown": 0.9}, "logged", "The printed accuracy is"),
    ],
)
def test_a_fault_after_the_watched_steps_is_confirmed(tmp_path, both, fault, what, words):
    script = Script(tmp_path, PLAIN)
    row = script.compare(both, **fault).numerics
    assert (row.verdict, row.what, script.extents[-1]) == ("changed", what, "end")
    # Only sides whose watched steps differ have their modules tried.
    assert len(script.extents) == (2 if fault.keys() & {"rounded", "samples"} else 1)
    assert words in row.reason


def test_the_costs_of_the_end_are_judged_and_the_file_is_named(tmp_path):
    metrics = ["written_bytes", "evaluation_time", "evaluation_memory"]
    old, new = {"pause": 0, "scratch": 1}, {"pause": 0.05, "scratch": 32 * MIB, "more": MIB}
    found = Script(tmp_path, PLAIN).compare(old, metrics, **new)
    assert [getattr(found, name).verdict for name in metrics] == ["regressed"] * 3
    assert found.written_bytes.reason.startswith("model.pt has 4.01 MiB in place of")
    assert found.evaluation_time.new > 0.05 and found.evaluation_memory.new > 120 * MIB


@pytest.mark.parametrize("size", [{}, LONG])
def test_a_crash_in_the_last_line_is_broken(tmp_path, size):
    found = Script(tmp_path, PLAIN).compare(size, ["written_bytes"], crash=True)
    assert found.case.conclusion == "worse" and "the last line" in found.case.reason


def test_a_crash_that_the_shortening_may_cause_is_only_told(tmp_path):
    found = Script(tmp_path, PLAIN).compare(LONG | {"crash": True})
    assert found.numerics.verdict == "same" and "the last line" in found.judged.unreached
    assert str(found.judged.covered) == "17 steps and an evaluation"
    assert Script(tmp_path, PLAIN).run(crash=True).status == "failed"


@pytest.mark.parametrize(
    ("steps", "last_line", "words"),
    [(10**6, "", "neither a trainer nor a DataLoader"), (9, "time.sleep(99)", "it only waits")],
)
def test_a_run_that_would_not_end_says_so(tmp_path, monkeypatch, steps, last_line, words):
    monkeypatch.setattr("tunewatch.runners.script.process._IDLE_SECONDS", 0.6)
    source = f"""
    import time
    optimizer = torch.optim.SGD((model := nn.Linear(2, 2)).parameters(), 0.1)
    for _ in range({steps}):
        model(torch.ones(2)).sum().backward(), optimizer.step(), optimizer.zero_grad()
    {last_line}
    """
    outcome = Script(tmp_path, source).run()
    assert (outcome.status, outcome.covered.end) == ("ok", False) and words in outcome.unreached
    assert outcome.absent["written_bytes"] == "the script's end was not reached"


TRAINER = """
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

def rows(count):
    ids = torch.cat([torch.randint(3, 64, (count, 11)), torch.full((count, 1), 2)], 1)
    labels = ids.masked_fill(ids == C.get("unlabelled", -1), -100)
    return [{"input_ids": a, "labels": b} for a, b in zip(ids, labels)]

sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, **sizes, **C.get("config", {})))
model.model.norm.requires_grad_(C.get("norm", True))
arguments = dict(
    num_train_epochs=1, per_device_train_batch_size=4, learning_rate=1e-3, warmup_steps=10,
    lr_scheduler_type="cosine", eval_strategy="epoch", save_strategy="epoch", bf16=True,
    use_cpu=True, disable_tqdm=True, report_to=[],
)
arguments |= {name: value for name, value in C.items() if hasattr(TrainingArguments, name)}
test = rows(400)
arguments = TrainingArguments("out", **arguments)
trainer = Trainer(model, arguments, train_dataset=rows(1200), eval_dataset=test)
trainer.train()
guesses = trainer.predict(test).predictions
assert len(guesses) == len(test)
model = LlamaForCausalLM.from_pretrained(os.path.realpath("out/checkpoint-300", strict=True))
prompt = test[0]["input_ids"][None, :4]
model.generate(prompt, max_new_tokens=6, do_sample=False, suppress_tokens=C.get("banned"))
"""


def test_a_long_trainer_evaluates_saves_and_goes_on_after_the_watched_steps(tmp_path):
    script = Script(tmp_path, TRAINER)
    found = script.compare(gradient_checkpointing=True)
    assert str(found.judged.covered) == "8 of 300 steps, an evaluation, a save and the end"
    assert (found.numerics.level, script.extents) == ("identical", [])
    assert {"name": "gradient_checkpointing", "old": False, "new": True} in found.numerics.settings
    assert "gradient_checkpointing is True in place of False" in found.numerics.reason
    evaluation = found.first[0].observation["ending"]["processes"][0]["evaluations"][0]
    assert (evaluation["batches"], evaluation["is_whole"]) == (32, False)


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ({"weight_decay": 0.1}, "weight_decay", "The weight decay"),
        ({"adam_beta2": 0.95}, "betas", "betas is (0.9, 0.95) in place of (0.9, 0.999)"),
        ({"lr_scheduler_type": "constant_with_warmup"}, "schedule", "From step 12 the schedule"),
        ({"max_grad_norm": 100}, "max_grad_norm", "The clipping norm is 100 in place of 1"),
        ({"unlabelled": 2}, "labels", "The number of tokens with a label is 40 in place of 44"),
        ({"config": {"attention_dropout": 0.001}}, "dropout", "dropout is 0.001 in place of 0"),
        ({"norm": False}, "trainable", "model.norm.weight is no longer trained"),
    ],
)
def test_a_setting_that_changes_what_is_learnt_leads_even_in_bf16(tmp_path, fault, name, words):
    row = Script(tmp_path, TRAINER).compare(**fault).numerics
    assert (row.verdict, row.what, row.settings[0]["name"]) == ("changed", "settings", name)
    assert row.reason.startswith(words)


def test_other_generated_tokens_are_a_change(tmp_path):
    row = Script(tmp_path, TRAINER).compare(banned=[*range(63)]).numerics
    assert row.what == "evaluation" and "generates other tokens" in row.reason


LIGHTNING = """
import pytorch_lightning as pl
from torch.utils.data import DataLoader

class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
        self.net.train(C.get("train", True))

    def training_step(self, batch):
        return self.net(batch).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

trainer = pl.Trainer(max_epochs=3, accelerator="cpu", enable_progress_bar=False, logger=False)
trainer.fit(Module(), *(DataLoader(torch.randn(400, 4), 4) for _ in range(2)))
print("val_loss", trainer.callback_metrics["val_loss"].item())
"""


def test_lightning_is_shortened_and_its_mode_is_named(tmp_path):
    found = Script(tmp_path, WITH_TRAINERS + LIGHTNING).compare(train=False)
    assert found.judged.covered == Covered(8, 300, True, True, True)
    assert found.numerics.reason.startswith(
        "The model trains in evaluation mode, so dropout is off."
    )
