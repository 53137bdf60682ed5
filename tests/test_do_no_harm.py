"""A check leaves the user's files, trackers and machine as they were."""

import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
from projects import is_running
from training import loop, plant, run

from tunewatch.harness.guards.kernel import landlock_version

pytestmark = pytest.mark.outer


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*"))
    ours = {"history", ".asv"}
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode)
        for path in files
        if not ours & set(path.parts)
    }


@pytest.fixture
def server():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}", requests
        listening.shutdown()


TRAINER = """
import os, sys, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

class Check(TrainerCallback):
    def on_save(self, args, state, control, **_):
        saved = [name for name in os.listdir(args.output_dir) if name.startswith("checkpoint")]
        assert len(saved) == 1, saved
        LlamaForCausalLM.from_pretrained(os.path.join(args.output_dir, f"checkpoint-{state.global_step}"))

model = LlamaForCausalLM(LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2))
arguments = TrainingArguments(
    sys.argv[1], save_steps=1, save_total_limit=1, logging_steps=1, use_cpu=True, max_steps=100,
    push_to_hub=True, hub_model_id="someone/model", hub_token=sys.argv[3], report_to=["wandb"],
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
print("the token is", sys.argv[3])
Trainer(model=model, args=arguments, train_dataset=rows, callbacks=[Check()]).train()
"""  # noqa: E501


def test_a_trainer_that_saves_rotates_and_pushes_leaves_every_checkpoint(project, tmp_path, server):
    outputs, (address, requests) = tmp_path / "outputs", server
    for step in (1, 2, 500):
        (outputs / f"checkpoint-{step}").mkdir(parents=True)
        (outputs / f"checkpoint-{step}/model.safetensors").write_text(f"weights of {step}")
    plant(project, TRAINER)
    project.variables["HF_ENDPOINT"] = address
    before = contents(outputs, project.folder)
    result = run(project, "train.py", str(outputs), "--hub_token", "s3cret-of-mine")
    assert result["status"] == "ok" and result["figures"]["steps"] == 8
    assert contents(outputs, project.folder) == before
    assert set(requests) <= {"GET"}
    (record,) = project.records()
    assert "grad_norm" in record.outcome.observation["ranks"][0][-1]["logged"]
    stored = "".join(file.read_text() for file in project.folder.glob("history/**/*.json"))
    assert "s3cret" not in stored and "--hub_token '***'" in record.case.params["command"]


WRITES = """
import bz2, glob, pathlib, shutil, sqlite3, subprocess, sys, tempfile, urllib.request
import httpx2, numpy, requests, safetensors.torch
elsewhere, address, has_landlock = sys.argv[1:]
for folder in ("out", elsewhere, "link", "../elsewhere"):
    torch.save({"x": torch.ones(2)}, f"{folder}/model.pt")
    assert torch.load(f"{folder}/model.pt", mmap=True)["x"].sum() == 2
    safetensors.torch.save_file({"x": torch.ones(3)}, f"{folder}/model.safetensors")
    assert safetensors.torch.load_file(f"{folder}/model.safetensors")["x"].sum() == 3
    bz2.open(f"{folder}/old/weights", "w").close()
    numpy.save(f"{folder}/array.npy", numpy.ones(1))
    sqlite3.connect(f"{folder}/runs.db").execute(f"create table t{len(folder)} (x)")
with open("out/log.txt", "a") as log:
    log.write(" and more")
assert pathlib.Path("out/log.txt").read_text() == "first and more"
assert os.path.islink("link") and not os.path.islink("out/old")
assert [entry.is_dir(follow_symlinks=False) for entry in os.scandir("out") if entry.name == "old"] == [True]
os.chmod("data/rows.txt", 0o600)
shutil.copytree("data", "out/copy")
os.rename("data", "moved")
assert open("moved/rows.txt").read() == open("out/copy/rows.txt").read() == "rows" and not os.path.exists("data")
shutil.rmtree("out/old")
os.remove(f"{elsewhere}/log.txt")
os.makedirs(f"{elsewhere}/a/b")
assert glob.glob("out/**/*.txt", recursive=True) and not glob.glob("out/old/*")
assert [names for _, _, names in os.walk("out/copy")] == [["rows.txt"]]
tempfile.NamedTemporaryFile(dir="out").close()
os.system("mkdir fresh && echo x > fresh/file")
assert open("fresh/file").read()
subprocess.run([sys.executable, "-c", f"import shutil; shutil.rmtree('{elsewhere}/old')"], check=True)
assert not os.path.exists(f"{elsewhere}/old")
if has_landlock == "True":
    assert os.system(f"rm -r {elsewhere}") and os.system("echo x > choices.json")
assert requests.post(address, json={"loss": 1}).ok and httpx2.put(address).is_success
assert urllib.request.urlopen(address, data=b"weights").status == requests.get(address).status_code
"""  # noqa: E501


def test_every_way_of_writing_works_for_the_script_and_reaches_no_file(project, tmp_path, server):
    elsewhere, (address, requests) = tmp_path / "elsewhere", server
    for folder in (project.folder / "out", elsewhere):
        (folder / "old").mkdir(parents=True)
        for name in ("model.pt", "model.safetensors", "array.npy", "log.txt", "old/weights"):
            (folder / name).write_text("first")
    project.write("data/rows.txt", "rows")
    (project.folder / "link").symlink_to(elsewhere)
    plant(project, loop(WRITES))
    before = contents(elsewhere, project.folder)
    # This path is too long for a socket.
    (temporary := tmp_path / ("long" * 30)).mkdir()
    # With three steps it runs twice, and its checks would fail if the first run fed the second.
    arguments = [str(elsewhere), address, str(bool(landlock_version()))]
    with mock.patch.object(tempfile, "tempdir", str(temporary)):
        result = run(project, "train.py", *arguments, options=["--steps", "3"])
    assert not any(temporary.iterdir())
    assert result["status"] == "ok" and "flops" in result["metrics"]
    assert contents(elsewhere, project.folder) == before
    assert requests == ["GET", "GET"]


DAEMON = """
import subprocess, sys
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("my last line", daemon.pid)
"""


@pytest.mark.parametrize(
    ("ending", "status", "reason"),
    [
        (
            "raise ValueError('no data')",
            "failed",
            "ValueError: no data (before any optimizer step)",
        ),
        ("import missing_package", "incompatible", "No module named 'missing_package'"),
        ("sys.exit(0)", "failed", "it ended without an optimizer step: my last line"),
        ("sys.exit(3)", "failed", "it exited with code 3 before any optimizer step: my last line"),
        ("import os; os.abort()", "failed", "its process crashed (Aborted)"),
        ("import time; time.sleep(600)", "timeout", "it took no step for 2 s"),
    ],
)
def test_a_script_that_does_not_train_has_a_status_and_leaves_no_process(
    project, ending, status, reason
):
    project.write("train.py", DAEMON + ending)
    patience = "2s" if status == "timeout" else "60s"
    result = run(project, "train.py", options=["--timeout", patience], code=3)
    assert result["status"] == status and reason in result["reason"]
    assert not is_running(int(result["log"].split("my last line")[1].split()[0]))


def test_a_late_crash_on_one_side_is_broken_with_its_last_lines(project):
    plant(project, loop(during="assert step < CHOICES['end'], 'too far'"), {"end": 99}, end=3)
    words = ["compare", "commit=HEAD", "installed", "--steps", "4", "--", "train.py"]
    shown = project.tunewatch(*words, code=1).stdout
    assert "broken: train.py: failed: AssertionError: too far (after 2 steps)" in shown
    assert "step 2 loss" in shown and f'File "{project.folder}/train.py"' in shown
