"""How a comparison confirms what it finds, on made-up measurements."""

import itertools

import pytest

import tunewatch
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import judge_timings
from tunewatch.core.case import Case


@pytest.fixture
def compare(world):
    world.install("fastlib", "1.0", size=10_000, seconds=0.004)
    world.release("fastlib", "1.1", size=20_000, seconds=0.005)

    def verdicts(**options):
        with world.project.entered():
            folder = world.project.folder
            result = tunewatch.compare("installed", "fastlib==1.1", project=folder, **options)
        return {row["metric"]: row for row in result.rows}

    return verdicts


def test_a_count_is_confirmed_with_the_meters_that_first_measured_it(compare, world):
    rows = compare(bench="peak_memory")
    assert rows["peak_memory"]["verdict"] == "regressed"
    assert [versions["fastlib"] for versions, _ in world.jobs] == ["1.0", "1.1"] * 2
    assert all("flops" in effort["leave_out"] for _, effort in world.jobs)


def test_a_count_that_differs_only_once_is_inconclusive(compare, world):
    world.traits["fastlib", "1.1"], calls = {"size": 10_000}, itertools.count()
    world.extra_size = lambda versions: 5000 if next(calls) == 1 else 0
    row = compare()["peak_memory"]
    assert (row["verdict"], row["reason"]) == ("inconclusive", "it did not repeat")


def test_a_night_confirms_with_a_new_measurement_though_it_resumes(compare, world):
    world.project.tunewatch("run", "HEAD", "--with", "fastlib==1.1")
    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"]
    _, changes, _ = world.project.night()
    assert changes["peak_memory"]["reason"] == "it did not repeat"


@pytest.mark.parametrize(("threshold", "verdict"), [(0.1, "regressed"), (0.5, "same")])
def test_the_stored_turns_give_the_verdict_again(compare, world, threshold, verdict):
    row = compare(threshold=threshold)["time"]
    (stored,) = tunewatch.load_history(project=world.project.folder).comparisons
    (timing,) = stored["timings"]
    assert row in stored["changes"] and len(timing["turns"]) == row["pairs"]
    thresholds = Thresholds({"time": timing["threshold"]}, stored["false_discovery_rate"])
    key = Case(timing["benchmark"], timing["params"]), timing["metric"]
    (again,) = judge_timings({key: timing["turns"]}, thresholds)
    assert again.to_json() == row and row["verdict"] == verdict
