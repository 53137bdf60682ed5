"""Each kind of side and of command, on a real script: once harmless, and once with a fault."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from guarded import snapshot
from index import USES_LIBRARY_LIGHTLY, library
from projects import ranges
from test_recorded_runs import FROZEN, SCRIPT
from training import compare, loop, run

pytestmark = pytest.mark.outer

FLAGGED = loop(
    """
    import sys
    CHOICES["scale"] = float(os.environ.get("SCALE", 1)) * (2 if "--twice" in sys.argv else 1)
    """
)
WITH_LIBRARY = loop("import fastlib; CHOICES['scale'] = fastlib.SCALE")
RANKED = """
import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); import os, sys, torch

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
rank, ranks, batch = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), int(sys.argv[-1])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for rows in torch.randn(10, 8, 4):
    loss = model(rows[rank * batch :][:batch]).square().mean()
    (loss * (ranks if "SUMMED" in os.environ else 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture(autouse=True)
def _few_steps_and_pairs(project, monkeypatch, one_pair):
    monkeypatch.setattr("tunewatch.runners.script.turns._LEAST_LATER_SECONDS", 0)
    project.write("choices.json", '{"steps": 10}')


def level(project, old, new, *command, code=0):
    rows = compare(project, *command, sides=(old, new), options=["--fail-on=numerics"], code=code)
    return rows["numerics"]["level"]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize(
    ("old", "harmless", "faulty", "command"),
    [
        ("flag=", "flag=--quiet", "flag=--twice", "train.py {flag}"),
        ("script=train.py", "script=twin.py", "script=faulty.py", "{script}"),
        ("installed", "SCALE=1.0", "SCALE=2", "train.py"),
        ("s=1", "s=1.0", "s=2", "env A=b SCALE={s} train.py"),
    ],
)
def test_a_flag_a_script_and_a_variable_are_sides(project, old, harmless, faulty, command):
    for name in ("train.py", "twin.py"):
        project.write(name, FLAGGED)
    project.write("faulty.py", loop("CHOICES['scale'] = 2"))
    assert level(project, old, harmless, *command.split()) == "identical"
    assert level(project, old, faulty, *command.split(), code=1) == "changed"
    assert not project.records()


@pytest.fixture
def environment(index, tmp_path):
    """Make an environment that has torch and one release of fastlib, and no tunewatch."""
    for version, scale in {"1.0": 1, "1.1": 1, "1.2": 2, "1.3": 2}.items():
        index.release("fastlib", version, f"SCALE = {scale}; {library(size=10_000 * scale)}")
    shared = tmp_path / "shared"
    shared.mkdir()
    for each in next(Path(sys.prefix).glob("lib/*/site-packages")).iterdir():
        if not each.name.startswith(("__editable__", "tunewatch", "asv")):
            (shared / each.name).symlink_to(each)

    def make(version):
        folder = tmp_path / f"envs {version}"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        packages = next(folder.glob("lib/*/site-packages"))
        (packages / "shared.pth").write_text(str(shared))
        with zipfile.ZipFile(next(index.wheels.glob(f"fastlib-{version}-*"))) as wheel:
            wheel.extractall(packages)
        return folder

    return make


def test_an_existing_environment_is_used_as_it_is(project, index, environment):
    index.install("fastlib", "1.1", f"SCALE = 1; {library()}")
    project.write("train.py", WITH_LIBRARY)
    march, faulty = (environment(version) for version in ("1.0", "1.3"))
    before, index.down = snapshot(march), True
    assert level(project, f"python={march}", "installed", "train.py") == "identical"
    assert (
        level(project, f"python={faulty}/bin/python", "installed", "train.py", code=1) == "changed"
    )

    index.down = False
    project.configure({"preload": []})
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY)
    found = project.blame(f"python={march}", f"python={faulty}")
    assert ranges(found) == [("fastlib", "1.1", "1.2")] and snapshot(march) == before

    project.write("march.txt", "fastlib==1.0")
    project.tunewatch("compare", "requirements=march.txt", "installed")
    project.tunewatch("compare", "requirements=march.txt", "fastlib>=1.1", code=1)


def test_an_older_python_is_refused_in_one_sentence(project):
    facts = dict.fromkeys(["python", "build", "prefix", "scripts"], "") | {"paths": [], "sites": []}
    project.write(
        "old/bin/python", f"#!/bin/sh\necho '{json.dumps(facts | {'version': '3.10.9'})}'"
    )
    (project.folder / "old/bin/python").chmod(0o755)
    (line,) = project.tunewatch("compare", "python=old", "installed", code=2).stderr.splitlines()
    assert line.endswith("old has Python 3.10.9, and tunewatch needs 3.11 or later")


@pytest.mark.parametrize(("scale", "expected"), [(1, "same"), (2, "changed")])
def test_a_record_against_the_latest_of_what_the_script_uses(project, index, scale, expected):
    for name in ("fastlib", "unused"):
        index.install(name, "1.0", "SCALE = 1")
        index.release(name, "1.1", f"SCALE = {scale}")
    project.write("choices.json", "{}")
    project.write(
        "train.py",
        SCRIPT.replace('CHOICES.get("scale", 1)', "fastlib.SCALE").replace("os,", "os, fastlib,"),
    )
    sides = f"record={FROZEN}", "latest", "--fail-on=numerics"
    done = project.tunewatch("compare", *sides, "--json", "--", "train.py", code=scale - 1)
    found = json.loads(done.stdout)
    assert (found["new"]["side"], found["changes"][-1]["verdict"]) == ("fastlib==1.1", expected)


def test_one_rank_against_two_under_torchrun(project):
    project.write("train.py", RANKED)
    command = ["torchrun", "--nproc-per-node", "{n}", "train.py", "--batch", "{batch}"]
    assert level(project, "n=1,batch=8", "n=2,batch=4", *command) == "rounding"
    assert level(project, "n=1,batch=8", "n=2,batch=4,SUMMED=1", *command, code=1) == "changed"


def test_a_notebook_runs_in_its_folder_and_installs_nothing(project):
    cells = [
        "%%capture\n!pip install -q nothing-at-all && exit 1\n%pip install nothing",
        '%%writefile choices.json\n{"steps": 9}',
        "name = 'a'\nif name:\n    %env NAME={name}\n    listed = !echo $NAME \\\n b",
        "odd = (7\n% 2)\ntext = '''\n!kept'''\ndisplay(listed, odd, text)",
        "assert (listed, odd, text) == (['a b'], 1, '\\n!kept')\nimport helper",
        "%%time\n" + loop(),
    ]
    code = [{"cell_type": "code", "source": each.splitlines(keepends=True)} for each in cells]
    notebook = {"cells": [{"cell_type": "markdown", "source": "# Train"}, *code]}
    project.write("work/train.ipynb", json.dumps(notebook))
    project.write("work/helper.py", "")
    result = run(project, "work/train.ipynb")
    assert (result["benchmark"], result["covered"]["steps"]) == ("work/train.ipynb", 9)
    project.write("bad.ipynb", "print(1)")
    assert "is not a Jupyter notebook" in run(project, "bad.ipynb", code=3)["reason"]


def test_a_launcher_from_scripts_runs_and_its_childs_traceback_is_shown(project, tmp_path):
    launcher = tmp_path / "tools/launch"
    launcher.parent.mkdir()
    starting = "subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    launcher.write_text(f"#!{sys.executable}\nimport subprocess, sys\n{starting}\n")
    launcher.chmod(0o755)
    project.variables["PATH"] = f"{launcher.parent}:{os.environ['PATH']}"
    project.write("train.py", "import os\nprint('started')\nraise KeyError(os.environ['FOO'])")
    result = run(project, "FOO=1", "launch", "train.py", code=3)
    assert result["reason"].startswith("KeyError: '1'")
    assert result["log"].startswith("started\nTraceback") and "CalledProcess" not in result["log"]
