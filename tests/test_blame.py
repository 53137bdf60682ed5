"""`tunewatch blame` on generated packages and repositories, with a real index and real builds."""

import json
import shlex

import pytest
from index import Index
from projects import LIGHT, Project, packaged

CASES = f"""{LIGHT}
class Uses(_Light):
    def build(self):
        import one, two, own

        both = 8 * getattr(one, "KEY", 0) * getattr(two, "LOCK", 0)
        return tunewatch.Step(lambda: bytes((one.SIZE + two.SIZE + own.SIZE + both) * 10_000))
"""
TORCH_CASES = """
import tunewatch

class Uses(tunewatch.Benchmark):
    param_names = ["text"]
    params = [["a, b"]]

    def build(self, text):
        import time, torch, one, two

        def run():
            time.sleep(two.SECONDS)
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
    project.commit({"benchmarks/cases.py": CASES, "own.py": "SIZE = 0"})
    return project


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory, index):
    project = Project(tmp_path_factory.mktemp("blame"))
    project.variables |= index.variables
    project.configure({"thresholds": {"time": 0.2}})
    project.commit({"benchmarks/cases.py": TORCH_CASES})
    return project


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("index"))
    index.install("one", "1.0", one())
    index.install("two", "1.0", "SIZE, SECONDS = 1, 0.004")
    for minor in range(1, 9):
        index.release("one", f"1.{minor}", one(1 if minor < 6 else 3))
    index.release("one", "2.0", one())
    index.release("one", "2.1", one(more="KEY = 1"))
    index.release("one", "2.2", "import gone")
    index.release("one", "2.3", one("helper.N", "import helper"), ["helper"])
    index.release("one", "2.4", one("helper.N", "import helper"), ["helper>1"])
    index.install("helper", "1", "N = 2")
    index.release("helper", "2", "N = 5")
    index.release("two", "1.1", "SIZE, LOCK, SECONDS = 1, 1, 0.004")
    index.release("two", "1.2", "SIZE, SECONDS = 2, 0.004")
    index.release("two", "1.3", "SIZE, SECONDS = 2, 0.012")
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


def blame(project, old, new, *more, metric="peak_memory", code=1):
    options = ["-b", "Uses", "--metric", metric, "--json", "-o", ".asv/page.md"]
    done = project.tunewatch("blame", old, new, *options, *more, code=code)
    page = (project.folder / ".asv/page.md").read_text()
    assert "s3cret" not in done.stdout + done.stderr + page
    return json.loads(done.stdout) | {"page": page}


def ranges(found):
    return [(each["package"], each["last_good"], each["first_bad"]) for each in found["causes"]]


def test_one_of_eight_releases_takes_three_probes_and_its_page_reproduces_it(with_torch):
    found = blame(with_torch, "installed", "one==1.8")
    assert ranges(found) == [("one", "1.5", "1.6")]
    assert [each["side"] for each in found["probes"]] == ["one==1.4", "one==1.6", "one==1.5"]
    (cause,) = found["causes"]
    assert (cause["ratio"], cause["commit"]) == (2.0, None)
    assert "metadata names no repository" in cause["notes"][0]
    top = cause["operators"][0]
    assert (top["name"], top["source"]) == ("aten::ones", "one/__init__.py:4")
    assert top["new"]["allocated_bytes"] - top["old"]["allocated_bytes"] == 20_000
    assert "one 1.5 → 1.6" in found["page"] and "return torch.ones(3 * 2500)" in found["page"]
    command = shlex.split(found["page"].split("```")[-2])
    again = json.loads(with_torch.call(*command, "--json", "--budget=1ms", code=1).stdout)[
        "changes"
    ]
    assert {each["ratio"] for each in again if each["metric"] == "peak_memory"} == {2.0}


def test_the_commit_is_found_past_broken_ones_and_inside_a_merge(project, upstream):
    found = blame(project, "one==1.5", "one==1.6", "--repo", str(upstream.folder))
    (cause,) = found["causes"]
    assert (cause["first_bad"], cause["commit"]) == ("1.6", upstream.cause)
    assert "No module named 'gone'" in str([each["reason"] for each in found["probes"]])
    assert "one==1.6" in cause["command"] and str(upstream.folder) not in found["page"]

    back = blame(project, "one==1.6", "one==1.5", "--repo", f"one={upstream.folder}", code=0)
    assert ranges(back) == [("one", "1.6", "1.5")]
    assert [(each["verdict"], each["commit"]) for each in back["causes"]] == [
        ("improved", upstream.git("rev-parse", "HEAD"))
    ]


def test_two_causes_are_two(project):
    found = blame(project, "one==1.5,two==1.1", "one==1.6,two==1.2")
    assert ranges(found) == [("one", "1.5", "1.6"), ("two", "1.1", "1.2")]
    assert [(each["ratio"], each["together_with"]) for each in found["causes"]] == [
        (2.0, []),
        (1.5, []),
    ]


def test_a_change_that_needs_two_upgrades_says_so(project):
    found = blame(project, "one==2.0", "one==2.1,two==1.1")
    assert ranges(found) == [("one", "2.0", "2.1"), ("two", "1.0", "1.1")]
    assert [each["together_with"] for each in found["causes"]] == [["two"], ["one"]]
    assert "needs the upgrade of two together with it" in found["page"]


@pytest.mark.parametrize("new", ["one==2.0", "one==1.5"], ids=["came and went", "no change"])
def test_nobody_is_named(project, new):
    found = blame(project, "installed", new, code=0)
    assert found["causes"] == found["probes"] == [] and "nobody is named" in found["page"]


def test_a_broken_release_hides_one_cause_and_a_dependency_is_the_other(project):
    found = blame(project, "one==2.1", "one==2.4")
    assert ranges(found) == [("one", "2.1", "2.3"), ("helper", "1", "2")]
    hidden, brought = found["causes"]
    assert hidden["untested"] == ["2.2"] and "No module named 'gone'" in hidden["notes"][0]
    assert brought["brought_by"] == "one 2.4"


def test_a_fault_is_blamed_too(project):
    found = blame(project, "one==2.0", "one==2.2")
    assert ranges(found) == [("one", "2.1", "2.2")] and found["causes"][0]["verdict"] == "broken"


def test_time_is_blamed_in_pairs(with_torch):
    found = blame(with_torch, "two==1.1", "two==1.3", metric="time")
    assert ranges(found) == [("two", "1.2", "1.3")]
    (cause,) = found["causes"]
    assert cause["pairs"] >= 5 and 2 < cause["interval"][0] <= cause["ratio"] < 3.1


def test_a_spent_budget_names_nobody_and_says_why(project):
    found = blame(project, "one==1.5", "one==1.6", "--budget=1ms")
    assert not found["causes"] and "time budget" in found["unexplained"][0]["reason"]


def test_the_projects_own_commits_are_bisected(project):
    first = project.git("rev-parse", "HEAD")
    commits = [project.commit({"own.py": f"SIZE = {4 * (n >= 2)}  # {n}"}) for n in range(5)]
    found = blame(project, f"commit={first}", "one==1.5")
    assert ranges(found) == [("demo", commits[1], commits[2])]
    assert found["causes"][0]["commit"] == commits[2]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "say which case"),
        (["-b", "Uses", "--metric", "peak_memry"], "did you mean 'peak_memory'"),
        (["-b", "Uses", "--metric", "energy"], "single reading"),
        (["-b", "Uses", "--repo", "/"], "not a git repository"),
        (["-b", "Uses", "--repo", "ftp://example.invalid/x"], "not a repository's address"),
    ],
)
def test_bad_usage(project, arguments, said):
    assert said in project.tunewatch("blame", "installed", "installed", *arguments, code=2).stderr
