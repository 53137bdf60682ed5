"""Hand-written asv methods under `run`, `compare`, `nightly` and `blame`."""

import json

import pytest
from projects import Project, knowing_server, ranges

pytestmark = pytest.mark.outer

METHODS = """
import os

class Uses:
    def setup(self):
        with open(os.environ["HOME"] + "/calls", "a") as calls:
            calls.write(".")

    def track_size(self):
        import own
        return own.size()
"""
WORKING, LARGER = (f"def size():\n    return {size}" for size in (10, 20))
RAISING = "def size():\n    raise TypeError('no size')"
STEADY = "import random\ndef size():\n    return random.gauss(1, 0.001)"
# A method runs in a fork of the process that holds the imports.
SLOW_IN_FIRST_IMPORT = knowing_server("""
import os, pathlib, random

def size():
    first = pathlib.Path.home() / "first"
    if not first.exists():
        first.write_text(str(SERVER))
    return random.gauss(1.07 if first.read_text() == str(SERVER) else 1, 0.001)
""")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.configure({"preload": [], "track": [], "blame_budget": 0})
    project.commit({"benchmarks/cases.py": METHODS, "own.py": WORKING})
    return project


def test_a_method_that_begins_to_raise_has_failed_and_is_broken_and_is_held(project):
    project.night()
    project.commit({"own.py": RAISING})
    (result,) = project.results(code=1)
    assert (result["status"], result["reason"]) == ("failed", "TypeError: no size")
    done = project.tunewatch("compare", "commit=HEAD~1", "commit=HEAD", "--json", code=1)
    found = json.loads(done.stdout)
    assert [row["verdict"] for row in found["changes"]] == ["broken"]
    assert [case["conclusion"] for case in found["cases"]] == ["worse"]
    said = project.night(code=1)[0]["the project"]
    assert said.startswith("hold at") and "failed: TypeError: no size" in said


@pytest.mark.parametrize(("source", "verdict"), [(LARGER, "regressed"), (RAISING, "broken")])
def test_blame_finds_the_commit(project, source, verdict):
    good, bad, _ = project.commit(), project.commit({"own.py": source}), project.commit()
    found = project.blame("commit=HEAD~3", "commit=HEAD", metric="track_size")
    assert [span[1:] for span in ranges(found)] == [(good, bad)]
    assert found["causes"][0]["verdict"] == verdict


def test_a_small_change_that_one_import_alone_shows_is_no_change(project):
    project.commit({"own.py": STEADY})
    project.commit({"own.py": SLOW_IN_FIRST_IMPORT})
    done = project.tunewatch("compare", "commit=HEAD~1", "commit=HEAD", "--json")
    (row,) = json.loads(done.stdout)["changes"]
    assert row["verdict"] == "same" and row["pairs"] > 3


def test_a_sweep_resumes(project, index):
    index.install("fastlib", "1.0")
    index.release("fastlib", "1.1")

    def swept():
        done = project.tunewatch("sweep", "fastlib", "1.0..1.1", "--json")
        figures = [result["metrics"] for result in json.loads(done.stdout)["results"]]
        return figures, (project.home / "calls").read_text()

    assert swept() == swept() == ([{"track_size": 10}] * 2, "..")
