"""Nights with real overlays and processes. test_nightly_policy.py has the rules of its advice."""

import os
import subprocess
import tarfile

import pytest
import yaml
from index import USES_LIBRARY_LIGHTLY, library
from projects import ROOT, Project, packaged


def configure(project, **settings):
    project.configure({"preload": [], "track": ["fastlib"], "blame_budget": 0} | settings)


@pytest.fixture
def night(project, index):
    index.install("fastlib", "1.0", library())
    configure(project)
    project.commit({"benchmarks/cases.py": USES_LIBRARY_LIGHTLY})

    return project.night


@pytest.mark.outer
def test_two_nights_at_once_announce_a_change_once_and_keep_the_token(night, index, project):
    index.release("fastlib", "1.1", library(size=20_000))
    both = [project.start("tunewatch", "nightly") for _ in range(2)]
    outputs = [each.communicate(timeout=600)[0] for each in both]
    assert sorted(each.returncode for each in both) == [0, 1], outputs
    assert all("peak_memory of cases.Uses grows by 100%" in each for each in outputs)
    assert (project.folder / "html/asv/index.html").exists()

    index.release("fastlib", "1.2", "import gone")
    said, changes, _ = night(code=1)
    assert "hold at 1.0, because with 1.2 cases.Uses is incompatible" in said["fastlib"]
    assert "No module named 'gone'" in changes["peak_memory"]["reason"]
    stored = b"".join(each.read_bytes() for each in project.folder.glob("history/**/*.json"))
    assert b"s3cret" not in stored


@pytest.mark.outer
def test_a_branch_upstream_is_built_and_tried(night, project, tmp_path):
    (tmp_path / "other").mkdir()
    upstream = Project(tmp_path / "other")
    pyproject = packaged("fastlib") + "[tool.setuptools]\n    packages = ['fastlib']"
    upstream.commit({"pyproject.toml": pyproject, "fastlib/__init__.py": "import gone"})
    configure(project, track=[f"fastlib@git+{upstream.folder.as_uri()}@trunk"])
    said, _, _ = night(code=1)
    assert "No module named 'gone'" in said["fastlib@trunk"]
    assert said["the project"] == f"{project.git('rev-parse', 'HEAD')[:8]} is fine"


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
    # An older history has all of asv's files in one archive.
    (tmp_path / "archived.json").write_text("{}")
    with tarfile.open(nights[2] / "history/asv-results.tar", "w") as archive:
        archive.add(tmp_path / "archived.json", "machine/archived.json")
    run("keep", nights[2])
    run("restore", nights[-1])
    run("keep", nights[-1])
    for kept in ("history", ".asv/results"):
        assert sorted(each.stem for each in (nights[-1] / kept).glob("*.json")) == [
            "beside",
            "first",
            "second",
        ]
    assert (nights[-1] / ".asv/results/machine/archived.json").read_text() == "{}"
    assert not (nights[-1] / "history/asv-results.tar").exists()
    assert len([*(nights[-1] / "history/asv-results").rglob("*.json.gz")]) == 4
