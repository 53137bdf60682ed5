"""`tunewatch tune`, on real scripts."""

import json

import pytest
from sites import expect, watched_page

import tunewatch

pytestmark = [pytest.mark.outer, pytest.mark.usefixtures("forked")]

# A sleep stands for the work. The one long sample comes long after the watched steps.
LOOP = """
import sys, time, torch
from torch import nn

fast, lazy, frail = map(int, sys.argv[1:4])
model = nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 32))
optimizer = torch.optim.AdamW(model.parameters())
samples = [torch.randint(32, (200 if n == 9000 else 9,)) for n in range(10_000)]
pad = lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True)
for ids in torch.utils.data.DataLoader(samples, 4, collate_fn=pad):
    time.sleep(0.1 / 2 ** (fast + lazy + frail))
    if frail and ids.shape[1] > 100:
        raise torch.OutOfMemoryError("out of memory")
    states = model[0](ids[:, :-1])
    states = torch.cat([states[:2].detach(), states[2:]]) if lazy else states
    nn.functional.cross_entropy(model[1](states).mT, ids[:, 1:]).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
TRAINER = """
import time, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

arguments = TrainingArguments(
    "out", per_device_train_batch_size=1, gradient_accumulation_steps=4, max_steps=12,
    use_cpu=True, disable_tqdm=True, report_to=[],
)
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **sizes))
model.register_forward_pre_hook(lambda *_: time.sleep(0.04))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (64, 12))]
Trainer(model, arguments, train_dataset=rows).train()
"""


@pytest.fixture(autouse=True)
def _shortened_soon(monkeypatch):
    monkeypatch.setattr("tunewatch.runners.script.shortening._WHOLE_SECONDS", 0.2)
    monkeypatch.setattr("tunewatch.runners.script.turns._LEAST_LATER_SECONDS", 0.5)


def tune(project, *words, code=0):
    return json.loads(project.tunewatch("tune", "--json", *words, code=code).stdout)


def test_variants_that_train_less_or_fail_late_are_rejected(project, browser):
    project.write("train.py", LOOP)
    choices = [f"--param={name}=0,1" for name in ("fast", "lazy", "frail")]
    found = tune(
        project, *choices, "--html=tuned.html", "--", "train.py", "{fast}", "{lazy}", "{frail}"
    )
    best, variants = found["best"], {"".join(e["settings"].values()): e for e in found["variants"]}
    assert best["settings"] == {"fast": "1", "lazy": "0", "frail": "0"}
    assert (best["conclusion"], best["numerics"]) == ("better", "identical")
    assert 1 < best["interval"][0] < best["speedup"] < best["interval"][1]
    assert best["lines"] == ["train.py 1 0 0"] and best["longest_memory"] > best["total_memory"]
    assert (variants["010"]["conclusion"], variants["010"]["numerics"]) == ("changed", "changed")
    assert "on the longest samples, it is out_of_memory" in variants["111"]["reason"]

    project.tunewatch("publish", "--output=site", "--no-asv")
    for address in ("tuned.html", "site/index.html#/tuning"):
        with watched_page(browser, "") as page:
            page.goto(f"{project.folder.as_uri()}/{address}")
            expect(page.get_by_text("times as fast")).to_be_visible()
            expect(page.get_by_role("img")).not_to_have_js_property("naturalWidth", 0)


def test_a_script_that_cannot_be_improved_has_no_best(project):
    project.write("train.py", LOOP)
    with project.entered():
        command = "train.py {fast} 0 0"
        result = tunewatch.tune(command=command, param={"fast": [3, 1]}, project=project.folder)
    assert (result.exit_code, result.to_json()["best"], len(result.rows)) == (0, None, 1)
    assert "None of 1 variant is faster" in result.to_markdown()
    assert tune(project, "-p", "fast=x,1", "--", *command.split(), code=3)["variants"] == []
    untunable = project.tunewatch("tune", "--", "train.py", "9", "0", "0", code=2).stderr
    assert "this script has no Trainer" in untunable
    side = project.results("--with=trainer.optim=sgd", "--", "train.py", "9", "0", "0", code=3)
    assert "has no Trainer to give optim to" in side[0]["reason"]


def test_the_trainers_own_settings_are_tuned_with_no_option(project, monkeypatch):
    # With this many cores, variants import ahead, and are told their settings later.
    monkeypatch.setattr("tunewatch.runners.script.standby.usable_cores", lambda: range(6))
    project.write("train.py", TRAINER)
    best = tune(project, "--", "train.py")["best"]
    split = {"per_device_train_batch_size": "4", "gradient_accumulation_steps": "1"}
    assert best["settings"].items() >= split.items() and best["speedup"] > 1
    assert best["lines"][0] == "train.py:6: per_device_train_batch_size=4"
