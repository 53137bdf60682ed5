"""Several nights, against a real index on loopback."""

import json
import os
import subprocess

import pytest
import yaml
from index import USES_LIBRARY, USES_LIBRARY_LIGHTLY, library
from projects import ROOT, Project, packaged


def configure(project, **settings):
    project.configure({"preload": [], "track": ["fastlib"], "blame_budget": 0} | settings)


@pytest.fixture
def night(project, index):
    index.install("fastlib", "1.0", library())
    configure(project)
    project.commit({"benchmarks/cases.py": USES_LIBRARY_LIGHTLY})

    def run(code=0):
        """The report's line on each target, the changes, and whether anything was measured."""
        known = len(project.records())
        done = project.tunewatch("nightly", "--json", "--output", ".asv/night.md", code=code)
        report = (project.folder / ".asv/night.md").read_text().replace("\\", "")
        assert "s3cret" not in done.stdout + done.stderr + report
        lines = dict(line.split(": ", 1) for line in reversed(report.splitlines()) if ": " in line)
        lines["nothing new"] = "Nothing is new" in report
        changes = {each["metric"]: each for each in reversed(json.loads(done.stdout)["changes"])}
        return lines, changes, len(project.records()) > known

    return run


def test_releases_come_and_go(night, index, project):
    configure(project, preload=["torch"], thresholds={"time": 0.2})
    project.commit({"benchmarks/cases.py": USES_LIBRARY})
    said, _, measured = night()
    assert said["fastlib"] == "1.0 is up to date" and measured
    assert (project.folder / "html/asv/index.html").exists()

    index.release("fastlib", "1.1rc1", "raise SystemExit")
    said, changes, measured = night()
    assert said["nothing new"] and not changes and not measured

    index.release("fastlib", "1.1", library(seconds=0.008))
    said, changes, _ = night(code=1)
    assert said["fastlib"].startswith("hold at 1.0, because with 1.1 time of cases.Uses grows by")
    assert changes["time"]["verdict"] == "regressed" and 1.5 < changes["time"]["ratio"] < 2.2
    assert changes["peak_memory"]["verdict"] == "same"

    said, _, measured = night(code=0)
    assert said["fastlib"].endswith("(as reported before)") and not measured

    index.release("fastlib", "1.2", "import gone")
    said, changes, _ = night(code=1)
    assert "hold at 1.0, because with 1.2 cases.Uses is incompatible" in said["fastlib"]
    assert "No module named 'gone'" in changes["time"]["reason"]

    index.release("fastlib", "1.3", library())
    said, changes, _ = night()
    assert said["fastlib"].startswith("upgrade to 1.3 (nothing regressed in 1 case")
    assert changes["time"]["new_side"].startswith("fastlib==1.3")

    index.down = True
    said, _, measured = night(code=3)
    assert said["fastlib"].startswith("not checked, because http://***@127.0.0.1")
    assert "HTTP 503" in said["fastlib"] and not said["nothing new"] and not measured

    index.down = False
    assert night()[0]["fastlib"] == "upgrade to 1.3"

    index.files["fastlib", "1.3"]["yanked"] = index.files["fastlib", "1.1"]["yanked"] = True
    said, _, _ = night(code=1)
    assert said["fastlib"].startswith("hold at 1.0") and "1.3 has been yanked" in said["fastlib"]
    stored = b"".join(each.read_bytes() for each in project.folder.glob("history/**/*.json"))
    assert b"s3cret" not in stored


def test_a_known_change_is_announced_once_and_can_be_accepted(night, index, project):
    index.release("fastlib", "1.1", library(size=20_000))
    both = [project.start("tunewatch", "nightly") for _ in range(2)]
    outputs = [each.communicate(timeout=600)[0] for each in both]
    assert sorted(each.returncode for each in both) == [0, 1], outputs
    assert all("peak_memory of cases.Uses grows by 100%" in each for each in outputs)

    index.release("fastlib", "1.2", library(size=20_000))
    assert night(code=0)[0]["fastlib"].startswith("hold at 1.0, because with 1.2")

    project.tunewatch("accept", "fastlib==1.1", "--because", "it keeps a cache")
    said, changes, _ = night()
    assert said["fastlib"].startswith("upgrade to 1.2 (you accepted 1.1")
    assert changes["peak_memory"]["old"] == changes["peak_memory"]["new"] == 20_000


def test_the_projects_own_commits_and_a_branch_upstream(night, project, tmp_path):
    (tmp_path / "other").mkdir()
    upstream = Project(tmp_path / "other")
    pyproject = packaged("fastlib") + "[tool.setuptools]\n    packages = ['fastlib']"
    upstream.commit({"pyproject.toml": pyproject, "fastlib/__init__.py": "import gone"})
    configure(project, track=[f"fastlib@git+{upstream.folder.as_uri()}@trunk"])
    extra = USES_LIBRARY_LIGHTLY.replace("import BYTES", "import BYTES; from own import MORE")
    good = project.commit(
        {"benchmarks/cases.py": extra.replace("(BYTES", "(BYTES + MORE"), "own.py": "MORE = 0"}
    )
    said, _, _ = night(code=1)
    assert "No module named 'gone'" in said["fastlib@trunk"]
    assert said["the project"] == f"{good[:8]} is fine"

    configure(project, track=[])
    bad = project.commit({"own.py": "MORE = 5000"})
    said, _, _ = night(code=1)
    assert said["the project"].startswith(f"hold at {good[:8]}, because with {bad[:8]} ")
    project.tunewatch("accept", "commit=HEAD")
    said, _, measured = night()
    assert said["the project"] == f"{bad[:8]} is fine" and not measured


def test_small_steps_add_up_against_the_baseline(night, index, project):
    configure(project, thresholds={"peak_memory": 0.5}, blame_budget=600)
    index.release("fastlib", "1.1", library(size=13_000))
    assert night()[0]["fastlib"].startswith("upgrade to 1.1")
    index.release("fastlib", "1.2", library(size=17_000))
    said, _, _ = night(code=1)
    assert said["fastlib"].startswith("hold at 1.1, because with 1.2 peak_memory of cases.Uses")
    assert "grows by 70% since the baseline, fastlib==1.0" in said["fastlib"]
    assert said["### fastlib 1.0 → 1.2"] == "cases.Uses peak_memory +70.0%"


def test_a_step_in_the_history_is_confirmed_and_blamed_once(night, project):
    configure(project, track=[], blame_budget=600)
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY.replace("fastlib", "own"))
    sizes = (10_000, 10_000, 30_000)
    first, good, bad = (project.commit({"own.py": library(size=size)}) for size in sizes)
    for commit in (first, bad):
        project.results(f"{commit}^!")
    said, changes, _ = night(code=1)
    assert "grows by 200%" in said[f"a step in the history, commit={first[:8]} → commit={bad[:8]}"]
    assert changes["peak_memory"]["verdict"] == "regressed"
    assert f"### demo {good[:8]} → {bad[:8]}" in said
    said, _, measured = night(code=0)
    assert said["nothing new"] and not measured


def test_the_workflow_keeps_the_history_on_a_branch(project, tmp_path):
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
    steps = {step.get("id"): step.get("run") for step in workflow["jobs"]["nightly"]["steps"]}
    project.commit()
    project.git("clone", "--bare", ".", str(tmp_path / "origin"))

    def run(step, folder):
        variables = os.environ | workflow["env"] | {"HOME": str(project.home), "PATH": os.defpath}
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", steps[step]], cwd=folder, env=variables, check=True
        )

    nights = [tmp_path / name for name in ("first", "second", "beside", "last")]
    for folder in nights:
        project.git("clone", str(tmp_path / "origin"), str(folder))
    for group in (nights[:1], nights[1:3]):
        for folder in group:
            run("restore", folder)
            (folder / "history" / f"{folder.name}.json").write_text("{}")
            (folder / ".asv/results" / f"{folder.name}.json").write_text("{}")
        for folder in group:
            run("keep", folder)
    run("restore", nights[-1])
    run("keep", nights[-1])
    for kept in ("history", ".asv/results"):
        assert sorted(each.stem for each in (nights[-1] / kept).glob("*.json")) == [
            "beside",
            "first",
            "second",
        ]
