"""The search of `tunewatch blame`, on made-up measurements."""

import pytest
from projects import ranges


@pytest.fixture
def blame(world):
    world.install("one", "1.0", size=10_000)
    world.install("two", "1.0", size=10_000, seconds=0.004)
    for minor in range(1, 9):
        world.release("one", f"1.{minor}", size=10_000 if minor < 6 else 30_000)
    for version in ("2.0", "2.1"):
        world.release("one", version, size=10_000)
    world.release("one", "2.2", fault="No module named 'gone'")
    world.release("two", "1.1", size=10_000, seconds=0.004)
    world.release("two", "1.2", size=20_000, seconds=0.004)
    world.release("two", "1.3", size=20_000, seconds=0.012)
    return world.project.blame


def test_one_of_eight_releases_takes_three_probes_in_either_direction(blame):
    found = blame("installed", "one==1.8")
    assert ranges(found) == [("one", "1.5", "1.6")]
    assert [each["side"] for each in found["probes"]] == ["one==1.4", "one==1.6", "one==1.5"]
    back = blame("one==1.8", "installed", code=0)
    assert ranges(back) == [("one", "1.6", "1.5")] and len(back["probes"]) == 3


def test_two_causes_are_two(blame):
    found = blame("one==1.5,two==1.1", "one==1.6,two==1.2")
    assert ranges(found) == [("one", "1.5", "1.6"), ("two", "1.1", "1.2")]
    assert [(each["ratio"], each["together_with"]) for each in found["causes"]] == [
        (2.0, []),
        (1.5, []),
    ]


def test_a_change_that_needs_two_upgrades_says_so(blame, world):
    world.extra_size = lambda versions: 80_000 if versions == {"one": "2.1", "two": "1.1"} else 0
    found = blame("one==2.0", "one==2.1,two==1.1")
    assert ranges(found) == [("one", "2.0", "2.1"), ("two", "1.0", "1.1")]
    assert [each["together_with"] for each in found["causes"]] == [["two"], ["one"]]
    assert "needs the upgrade of two together with it" in found["page"]


def test_what_a_release_brings_along_is_blamed_instead(blame, world):
    world.release("one", "2.3", size=10_000, brings={"two": "1.2"})
    found = blame("one==2.1", "one==2.3")
    assert ranges(found) == [("two", "1.1", "1.2")]
    assert found["causes"][0]["brought_by"] == "one 2.3"


@pytest.mark.parametrize("new", ["one==2.0", "one==1.5"], ids=["came and went", "no change"])
def test_nobody_is_named(blame, new):
    found = blame("installed", new, code=0)
    assert found["causes"] == found["probes"] == [] and "nobody is named" in found["page"]


def test_a_fault_is_blamed_too(blame):
    found = blame("one==2.0", "one==2.2")
    assert ranges(found) == [("one", "2.1", "2.2")] and found["causes"][0]["verdict"] == "broken"


def test_time_is_blamed_in_pairs(blame):
    found = blame("two==1.1", "two==1.3", metric="time")
    assert ranges(found) == [("two", "1.2", "1.3")]
    (cause,) = found["causes"]
    assert cause["pairs"] >= 3 and 2 < cause["interval"][0] <= cause["ratio"] < 3.1


def test_a_spent_budget_names_nobody_and_says_why(blame, monkeypatch):
    monkeypatch.setattr("tunewatch.tracking.findings._SHARE_FOR_PROBES", 0)
    found = blame("one==1.5", "one==1.6", "--budget=10min")
    assert not found["causes"] and "time budget" in found["unexplained"][0]["reason"]


def test_the_projects_own_commits_are_bisected(blame, world):
    first = world.project.git("rev-parse", "HEAD")
    commits = [world.commit(size=size) for size in (0, 0, 40_000, 40_000, 40_000)]
    found = blame(f"commit={first}", "one==1.5")
    assert ranges(found) == [("demo", commits[1], commits[2])]
    assert found["causes"][0]["commit"] == commits[2]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "say which case"),
        (["-b", "Uses", "--metric", "peak_memry"], "did you mean 'peak_memory'"),
        (["-b", "Uses", "--metric", "energy"], "no metric 'energy'"),
        (["-b", "Uses", "--repo", "/"], "not a git repository"),
        (["-b", "Uses", "--repo", "ftp://example.invalid/x"], "not a repository's address"),
    ],
)
def test_bad_usage(world, arguments, said):
    refused = world.project.tunewatch("blame", "installed", "installed", *arguments, code=2)
    assert said in refused.stderr
