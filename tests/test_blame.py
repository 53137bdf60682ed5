"""`tunewatch blame` on generated packages and repositories, with a real index and real builds."""

import json
import shlex

import pytest
from index import Index
from projects import LIGHT, Project, packaged, ranges

pytestmark = pytest.mark.outer

CASES = f"""{LIGHT}
class Uses(_Light):
    def trial(self):
        import one

        return super().trial()

    def build(self):
        import one, two

        return tunewatch.Step(lambda: bytes((one.SIZE + two.SIZE) * 10_000))
"""
TORCH_CASES = """
import tunewatch

class Uses(tunewatch.Benchmark):
    param_names = ["text"]
    params = [["a, b"]]

    def build(self, text):
        import torch, one, two

        def run():
            return one.work(torch), torch.empty(two.SIZE * 10_000, dtype=torch.uint8)

        return tunewatch.Step(run)
"""


def one(size=1, more=""):
    return f"{more}\nSIZE = {size}\ndef work(torch):\n    return torch.ones({size} * 2500)\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory, index):
    """The tests share it, so each takes up the overlays and records of those before it."""
    project = Project(tmp_path_factory.mktemp("blame"))
    project.variables |= index.variables
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": CASES})
    return project


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory, index):
    project = Project(tmp_path_factory.mktemp("blame"))
    project.variables |= index.variables
    project.commit({"benchmarks/cases.py": TORCH_CASES})
    return project


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("index"))
    index.install("one", "1.0", one())
    index.install("two", "1.0", "SIZE = 1")
    index.release("one", "1.5", one())
    index.release("one", "1.6", one(3))
    index.release("one", "2.1", one())
    index.release("one", "2.2", "import gone")
    index.release("one", "2.3", one("helper.N", "import helper"), ["helper"])
    index.release("one", "2.4", one("helper.N", "import helper"), ["helper>1"])
    index.install("helper", "1", "N = 2")
    index.release("helper", "2", "N = 5")
    yield index
    index.close()


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """Between the tags: a good commit, two that are broken, and a branch with the cause."""
    upstream = Project(tmp_path_factory.mktemp("upstream"))
    pyproject = packaged("one") + "[tool.setuptools]\n    packages = ['one']"
    upstream.commit({"pyproject.toml": pyproject, "one/__init__.py": one(), "data.bin": "large"})
    upstream.git("tag", "--annotate", "--message=Release", "v1.5")
    upstream.commit({"pyproject.toml": "not [ TOML"})
    upstream.commit({"pyproject.toml": pyproject, "one/__init__.py": "import gone"})
    upstream.commit({"one/__init__.py": one()})
    upstream.git("switch", "--create", "feature")
    upstream.cause = upstream.commit({"one/__init__.py": one(3)})
    upstream.commit()
    upstream.git("switch", "trunk")
    upstream.git("merge", "--no-ff", "--message=Merge", "feature")
    upstream.git("tag", "one-1.6.0")
    # As in a mirror that leaves large files out.
    blob = upstream.git("rev-parse", "HEAD:data.bin")
    (upstream.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    return upstream


def test_a_cause_has_its_operators_and_its_page_reproduces_it(with_torch):
    found = with_torch.blame("one==1.5", "one==1.6")
    assert ranges(found) == [("one", "1.5", "1.6")]
    (cause,) = found["causes"]
    assert (cause["ratio"], cause["commit"]) == (2.0, None)
    assert "metadata names no repository" in cause["notes"][0]
    top = cause["operators"][0]
    assert (top["name"], top["source"]) == ("aten::ones", "one/__init__.py:4")
    assert top["new"]["allocated_bytes"] - top["old"]["allocated_bytes"] == 20_000
    assert "one 1.5 → 1.6" in found["page"] and "return torch.ones(3 * 2500)" in found["page"]
    command = shlex.split(found["page"].split("```")[-2])
    assert command[0] == "tunewatch"
    again = json.loads(
        with_torch.tunewatch(*command[1:], "--json", "--threshold=10000%", code=1).stdout
    )["changes"]
    assert {each["ratio"] for each in again if each["metric"] == "peak_memory"} == {2.0}


def test_the_commit_is_found_past_broken_ones_and_inside_a_merge(project, upstream):
    found = project.blame("one==1.5", "one==1.6", "--repo", str(upstream.folder))
    (cause,) = found["causes"]
    assert (cause["first_bad"], cause["commit"]) == ("1.6", upstream.cause)
    assert [line for line in cause["lines"] if "SIZE" in line] == [
        "- one/__init__.py:2  SIZE = 1",
        "+ one/__init__.py:2  SIZE = 3",
    ]
    assert "torch.ones" not in str(cause["lines"]) and cause["lines"][0] in found["page"]
    assert "No module named 'gone'" in str([each["reason"] for each in found["probes"]])
    assert "one==1.6" in cause["command"] and str(upstream.folder) not in found["page"]

    back = project.blame("one==1.6", "one==1.5", "--repo", f"one={upstream.folder}", code=0)
    assert ranges(back) == [("one", "1.6", "1.5")]
    assert [(each["verdict"], each["commit"]) for each in back["causes"]] == [
        ("improved", upstream.git("rev-parse", "HEAD"))
    ]


def test_a_broken_release_hides_one_cause_and_a_dependency_is_the_other(project):
    found = project.blame("one==2.1", "one==2.4")
    assert ranges(found) == [("one", "2.1", "2.3"), ("helper", "1", "2")]
    hidden, brought = found["causes"]
    assert hidden["untested"] == ["2.2"] and "No module named 'gone'" in hidden["notes"][0]
    assert brought["brought_by"] == "one 2.4"
