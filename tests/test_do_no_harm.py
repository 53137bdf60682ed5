"""A check leaves the user's files, trackers and machine as they were."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from unittest import mock

import pytest
from guarded import WAYS, play, snapshot, web_server
from projects import IDLE, ROOT, Project, is_running
from training import ROUGHLY, loop, plant, run

from tunewatch.isolation.linux.landlock import landlock_version

pytestmark = pytest.mark.outer
BOTH_PATHS = WAYS[:2]


@pytest.fixture
def server():
    with web_server(lambda request: (200, b"")) as server:
        yield server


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


@pytest.mark.parametrize("way", BOTH_PATHS, indirect=True)
def test_a_trainer_that_saves_and_pushes_leaves_every_checkpoint(project, tmp_path, server, way):
    outputs = tmp_path / "outputs"
    for step in (1, 2, 500):
        (outputs / f"checkpoint-{step}").mkdir(parents=True)
        (outputs / f"checkpoint-{step}/model.safetensors").write_text(f"weights of {step}")
    plant(project, TRAINER)
    project.variables["HF_ENDPOINT"] = server.url
    before = snapshot(outputs, project.folder)
    result = run(project, "train.py", str(outputs), "--hub_token", "s3cret-of-mine")
    assert result["status"] == "ok" and result["figures"]["steps"] == 8
    assert snapshot(outputs, project.folder) == before
    assert {method for method, _ in server.requests} <= {"GET"}
    (record,) = project.records()
    assert "grad_norm" in record.outcome.observation["ranks"][0][-1]["logged"]
    stored = "".join(file.read_text() for file in project.folder.glob("history/**/*.json"))
    assert "s3cret" not in stored and "--hub_token '***'" in record.case.params["command"]


WRITES = """
import bz2, glob, pathlib, shutil, sqlite3, subprocess, sys, tempfile, urllib.request
import httpx2, numpy, requests, safetensors.torch
elsewhere, address = sys.argv[1:]
for folder in ("out", elsewhere, "link", "../elsewhere"):
    torch.save({"x": torch.ones(2)}, f"{folder}/model.pt")
    assert torch.load(f"{folder}/model.pt", mmap=True)["x"].sum() == 2
    safetensors.torch.save_file({"x": torch.ones(3)}, f"{folder}/model.safetensors")
    assert safetensors.torch.load_file(f"{folder}/model.safetensors")["x"].sum() == 3
    torch.jit.save(torch.jit.trace(nn.ReLU(), torch.ones(1)), f"{folder}/traced.pt")
    assert torch.jit.load(f"{folder}/traced.pt")(-torch.ones(1)) == 0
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
assert not os.system(f"rm -r {elsewhere} && echo x > choices.json") and not os.path.exists(elsewhere)
assert sum(len(batch) for batch in torch.utils.data.DataLoader(torch.ones(8), 2, num_workers=1)) == 8
assert requests.post(address, json={"loss": 1}).ok and httpx2.put(address).is_success
assert urllib.request.urlopen(address, data=b"weights").status == requests.get(address).status_code
"""  # noqa: E501


@pytest.mark.parametrize("way", WAYS, indirect=True)
def test_every_way_of_writing_works_and_reaches_no_file(project, tmp_path, server, way):
    elsewhere = tmp_path / "elsewhere"
    for folder in (project.folder / "out", elsewhere):
        (folder / "old").mkdir(parents=True)
        for name in ("model.pt", "model.safetensors", "array.npy", "log.txt", "old/weights"):
            (folder / name).write_text("first")
    project.write("data/rows.txt", "rows")
    (project.folder / "link").symlink_to(elsewhere)
    plant(project, loop(WRITES))
    before = snapshot(elsewhere, project.folder)
    # This path is too long for a socket.
    (temporary := tmp_path / ("long" * 30)).mkdir()
    # With three steps it runs twice, and its checks would fail if the first run fed the second.
    arguments = [str(elsewhere), server.url]
    with mock.patch.object(tempfile, "tempdir", str(temporary)):
        result = run(project, "train.py", *arguments, options=["--steps", "3"])
    assert not any(temporary.iterdir())
    assert result["status"] == "ok" and "flops" in result["metrics"]
    assert snapshot(elsewhere, project.folder) == before
    assert server.requests == [("GET", "/")] * 2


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
        ("sys.exit(0)", "failed", "it ended without an optimizer step"),
        ("sys.exit(3)", "failed", "it exited with code 3 before any optimizer step"),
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


def test_a_late_crash_on_one_side_is_broken_with_its_last_lines(project, forked):
    plant(project, loop(during="assert step < CHOICES['end'], 'too far'"), {"end": 99}, end=3)
    words = ["compare", "commit=HEAD", "installed", "--steps", "4", "--", "train.py"]
    shown = project.tunewatch(*words, code=1).stdout
    assert shown.startswith("worse: train.py is broken") and len(shown.splitlines()) <= 15
    assert "failed: AssertionError: too far (after 2 steps)" in shown
    assert "assert step < CHOICES['end']" in shown
    shown = project.tunewatch(words[0], "--verbose", *words[1:], code=1).stdout
    assert "step 2 loss" in shown and f'File "{project.folder}/train.py"' in shown


@pytest.mark.parametrize("way", BOTH_PATHS, indirect=True)
def test_a_launcher_that_replaces_the_python_path_is_still_watched(project, way):
    plant(project, loop())
    project.write("launch.sh", "export PYTHONPATH=$(pwd)\npython train.py\n")
    assert run(project, "launch.sh")["figures"]["steps"] == 8


@pytest.mark.parametrize("way", WAYS, indirect=True)
def test_a_python_that_is_not_watched_is_stopped_with_its_cause(project, tmp_path, way):
    venv.create(other := tmp_path / "other", symlinks=True)
    project.write("train.py", "import time; print('it ran'); time.sleep(600)")
    project.write("tool", f"#!{other}/bin/python\nprint('a tool of its own')")
    project.write("trainer", f"#!{sys.executable}\nprint('it ran')")
    causes = {
        f". {other}/bin/activate; python train.py": f"it starts {other}/bin/python, which has",
        "chmod +x trainer; ./trainer": "which has neither the watcher nor the side's packages",
        'env -i "$(command -v python)" train.py': "it starts Python without TUNEWATCH_PLAN",
        "python -uS train.py": "it starts Python with -S",
    }
    for line, cause in causes.items():
        project.write("launch.sh", f"{line}\nsleep 600")
        result = run(project, "launch.sh", code=3)
        assert cause in result["reason"] and "it ran" not in result["log"]
    assert play(project, "chmod +x tool; ./tool", name="play.sh")["said"] == ["a tool of its own"]


def test_a_program_that_is_missing_is_named(project):
    reason = run(project, "no-such-trainer", "--fast", code=3)["reason"]
    assert reason.startswith("no-such-trainer cannot be started: No such file")


def test_the_running_python_may_be_named_by_its_path(project):
    project.write("train.py", "import sys; print(sys.prefix)")
    assert "/overlays/" in run(project, sys.executable, "train.py", code=3)["log"]


@pytest.mark.parametrize("way", BOTH_PATHS, indirect=True)
def test_a_launcher_cannot_end_the_users_other_work(project, way):
    if landlock_version() < 6:
        pytest.skip("the kernel cannot refuse signals")
    with subprocess.Popen(["sleep", "600"]) as theirs:
        said = play(project, f"kill {theirs.pid} 2>/dev/null || echo refused", name="play.sh")
        is_alive = theirs.poll() is None
        theirs.kill()
    assert is_alive and said["said"] == ["refused"]


# This is a host as in a container: it forbids namespaces, and perhaps lacks Landlock too.
RESTRICTED_HOST = """
import os, sys
from tunewatch.isolation.linux import seccomp

rules = [seccomp.Rule(name, seccomp.UNSUPPORTED) for name in sys.argv[1].split()]
seccomp.give_up_new_privileges()
os.close(seccomp.install_filter(rules))
os.execv(sys.executable, [sys.executable, "-m", "tunewatch", *sys.argv[2:]])
"""


def test_a_host_gets_the_way_that_it_allows_and_without_one_is_refused(project, tmp_path):
    (tmp_path / "host.py").write_text(RESTRICTED_HOST)
    project.variables["PYTHONPATH"] = str(tmp_path)
    script = 'echo "way: $TUNEWATCH_ISOLATION."; echo changed > mine'
    project.commit({"play.sh": script, "mine": "mine", "benchmarks/idle.py": IDLE})

    def attempt(forbidden, *words, code):
        done = project.call("host", forbidden, "run", *words, code=code)
        return done.stdout + done.stderr, (project.folder / "mine").read_text()

    neither, command = "unshare landlock_create_ruleset", ("--", "play.sh")
    for forbidden, options, shown, code in [
        ("", (), "way: overlayfs.", 3),
        ("unshare", (), "way: shadow.", 3),
        (neither, (), "the kernel has no Landlock): give --unguarded", 2),
        (neither, ("--unguarded",), "way: shadow.", 3),
    ]:
        said, mine = attempt(forbidden, *options, *command, code=code)
        assert shown in said and mine == "mine"
    assert "give --unguarded" in attempt(neither, "-b", "Idle", code=2)[0]
    project.write("mine", "edited")
    said, mine = attempt(f"{neither} seccomp", "HEAD", "--unguarded", *command, code=2)
    assert "cannot show a script the files of another commit" in said and mine == "edited"
    assert attempt(f"{neither} seccomp", "--unguarded", *command, code=3)[1] == "changed\n"


# It shows the interpreter and this checkout to the user, though root's home may hide them.
AS_USER = """
set -e
for folder in "$1" "$2"; do
  top=/$(echo "$folder" | cut -d/ -f2)
  setpriv --reuid 4242 test -r "$folder" && continue
  mount --rbind "$folder" "$HOME/.held"; mount -t tmpfs none "$top"
  mkdir -p "$folder"; mount --move "$HOME/.held" "$folder"
done
shift 2; exec setpriv --reuid 4242 --regid 4242 --clear-groups "$@"
"""
TWO_RANKS = """
import pathlib, shutil
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model)
assert os.geteuid() and not os.access("/usr/bin", os.W_OK) and not os.access("kept", os.W_OK)
if torch.distributed.get_rank() == 0:
    os.rename("out", "earlier")
    shutil.copytree("earlier", "out")
    torch.save(model.state_dict(), "out/model.bin")
    pathlib.Path(os.environ["HOME"], "notes").write_text("gone")
    pathlib.Path("out/closed").mkdir(0)
    pathlib.Path("out/link").symlink_to(os.path.abspath("kept"))
    os.chmod("out", 0o500)
"""


@pytest.mark.parametrize("named_way", BOTH_PATHS)
def test_two_ranks_are_guarded_for_a_user_other_than_root(named_way):
    with tempfile.TemporaryDirectory() as home:
        project = Project(Path(home))
        project.variables |= {"HOME": home, "USER": "someone", "TUNEWATCH_ISOLATION": named_way}
        del project.variables["TUNEWATCH_ALLOW_WRITES"]
        project.commit({"out/model.bin": "trained for a week", "kept": "read-only"})
        plant(project, loop(TWO_RANKS), {"steps": 5}, scale=-1)
        Path(home, "notes").write_text("mine")
        Path(home, ".held").mkdir()
        (project.folder / "kept").chmod(0o444)
        command = [sys.executable, "-m", "tunewatch", "compare", "commit=HEAD", "installed"]
        command += ["--steps", "4", "--json", *ROUGHLY, "--", "torchrun", "--standalone"]
        command += ["--nproc-per-node", "2", "train.py"]
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "4242:4242", home], check=True)
            command = ["unshare", "-m", "sh", "-c", AS_USER, "sh", sys.base_prefix, ROOT, *command]
        before, variables = snapshot(project.folder), os.environ | project.variables
        done = subprocess.run(command, cwd=project.folder, env=variables, capture_output=True)
        assert done.returncode == 1, done.stderr.decode()
        verdicts = {row["metric"]: row["verdict"] for row in json.loads(done.stdout)["changes"]}
        assert verdicts["numerics"] == "changed"
        assert snapshot(project.folder) == before and Path(home, "notes").read_text() == "mine"
        left = Path(tempfile.gettempdir()).glob("tunewatch-*")
        assert not [each for each in left if each.exists() and each.stat().st_uid == 4242]


LEAKING = """
import argparse, sys
config = {"hub_token": "s3cret-1", "wandb_api_key": "s3cret-2", "db": {"password": "s3cret 3"}}
print(config, argparse.Namespace(accessToken="s3cret-4"), json.dumps({"auth": "s3cret-5"}))
print({name: value for name, value in os.environ.items() if "s3cret" in value}, sys.argv)
print("a row of private data")
assert not CHOICES.get("fail"), f"no way with {sys.argv[1:]} and {config}"
"""


def test_nothing_that_is_published_has_a_secret_or_a_scripts_output(project, forked):
    plant(project, loop(LEAKING), fail=True)
    project.variables |= {"WANDB_KEY": "s3cret-of-wandb", "OPENAI_KEY": "s3cret-of-openai"}
    command = ["train.py", "--db_pass", "s3cret-6", "--header", "Authorization: Bearer s3cret-7"]
    command += ["--pin", "unkn0wn-value", "unkn0wn-word", "--lr", "1e-4"]
    options = ["--steps", "2", "--json", "--html", ".asv/page.html", "-o", ".asv/page.md"]
    (project.folder / ".asv").mkdir()
    done = project.tunewatch(
        "compare", "commit=HEAD", "installed", *options, "--", *command, code=1
    )
    project.tunewatch("publish")
    assert "a row of private data" in done.stderr and "s3cret" not in done.stderr
    files = [*project.folder.glob(".asv/page.*"), *project.folder.glob(".asv/results/**/*.json")]
    files += [path for top in ("history", "html") for path in (project.folder / top).rglob("*")]
    published = done.stdout + "".join(f.read_text(errors="replace") for f in files if f.is_file())
    assert "--lr 1e-4" in published and "AssertionError: no way with" in published
    assert not [text for text in ("s3cret", "unkn0wn", "private data") if text in published]


ARTIFACTS = """
import contextlib, pathlib, sys, mlflow, wandb
mlflow.set_tracking_uri(sys.argv[1])
with mlflow.start_run():
    mlflow.log_metric("loss", 1.0)
    print("mlflow:", pathlib.Path(mlflow.artifacts.download_artifacts("runs:/42/rows")).read_text())
    print("mlflow:", open(mlflow.MlflowClient().download_artifacts("42", "rows")).read())
wandb.login(key="k" * 40, host=sys.argv[1])
run = wandb.init(project="mine", entity="me")
run.log({"loss": 1.0})
with contextlib.suppress(wandb.errors.CommError):
    run.use_artifact("rows:latest")
"""


def trackers(request):
    """Answer as MLflow does for a run with one artifact, and as wandb does for none."""
    if request.path.startswith("/api/2.0/mlflow/runs/get"):
        info = {"run_id": "42", "artifact_uri": "mlflow-artifacts:/0/42", "experiment_id": "0"}
        return 200, json.dumps({"run": {"info": info}}).encode()
    if request.path.endswith("/rows") and "?" not in request.path:
        return 200, b"the rows"
    request.server.queries.append(request.body)
    return 200, b'{"data": {"viewer": {"id": "1"}, "project": null}}' if request.body else b"{}"


def test_artifacts_are_asked_for_and_nothing_is_logged(project):
    with web_server(trackers) as server:
        server.queries = []
        result = play(project, ARTIFACTS, server.url)
    assert result["said"].count("mlflow: the rows") == 2
    asked = b"".join(server.queries)
    assert b'"rows:latest"' in asked and b'"mine"' in asked and b"loss" not in asked
