"""Which commands take the wide classes, on made-up measurements."""

import json
from types import SimpleNamespace

import pytest

import tunewatch
from tunewatch.suite.methods import classes_that_only_check, of_classes

USUAL = {"size": 10_000, "seconds": 0.004}


@pytest.fixture
def compare(world):
    world.wide_for = {"ForFast": ["FastLib"], "ForOther": ["otherlib"], "OnRequest": []}
    world.install("fastlib", "1.0", **USUAL)

    def rows(*sides, **options):
        with world.project.entered():
            return tunewatch.compare(*sides, project=world.project.folder, **options).rows

    return rows


def classes(rows):
    return {row["benchmark"].removeprefix("cases.") for row in rows}


def test_a_run_leaves_wide_classes_out_unless_a_pattern_matches(compare, project):
    assert classes(project.results()) == {"Uses"}
    assert classes(project.results("-b", "OnRequest|ForOther")) == {"OnRequest", "ForOther"}
    listed = json.loads(project.tunewatch("list", "--json").stdout)
    assert listed["wide"] == {"cases.ForFast": 1, "cases.ForOther": 1, "cases.OnRequest": 1}


def test_a_comparison_takes_the_classes_of_the_packages_that_differ(compare, world):
    world.release("fastlib", "1.1", **USUAL)
    assert classes(compare("installed", "fastlib==1.1")) == {"Uses", "ForFast"}
    assert classes(compare("fastlib==1.1", "fastlib==1.1")) == {"Uses"}
    assert classes(compare("installed", "fastlib==1.1", bench="Uses")) == {"Uses"}


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "same"), (1.1, "regressed"), (2.9, "regressed")]
)
def test_a_case_that_nobody_asked_for_is_timed_if_its_code_differs(compare, world, factor, verdict):
    world.release("fastlib", "1.1", size=10_000, seconds=0.004 * factor, edited=True)
    times = [row for row in compare("installed", "fastlib==1.1") if row["metric"] == "time"]
    assert classes(times) == {"Uses", "ForFast"}
    assert all(row["pairs"] and row["verdict"] == verdict for row in times)


def test_its_pairs_give_a_verdict_and_no_record_of_times(compare, world, monkeypatch):
    world.plug_in_gpu(monkeypatch)
    on_gpu = {"device_time": 0.002, "energy": 1.0}
    world.install("fastlib", "1.0", **USUAL, **on_gpu)
    world.release("fastlib", "1.1", size=20_000, seconds=0.006, **on_gpu)
    rows = compare("installed", "fastlib==1.1")
    assert classes(row for row in rows if row["metric"] == "energy") == {"Uses"}
    slower = (row for row in rows if (row["metric"], row["verdict"]) == ("time", "regressed"))
    assert classes(slower) == {"Uses", "ForFast"}
    timed = (record for record in world.project.records() if "time" in record.outcome.metrics)
    assert {record.case.benchmark for record in timed} == {"cases.Uses"}


def test_a_case_that_is_measured_alone_is_not_left_unknown(compare, world):
    world.install("fastlib", "1.0", **USUAL, first_call_time=9)
    world.release("fastlib", "1.1", **USUAL, first_call_time=1)
    rows = compare("installed", "fastlib==1.1")
    wide = {row["metric"]: row["verdict"] for row in rows if row["benchmark"] == "cases.ForFast"}
    assert wide == {
        "peak_memory": "same",
        "flops": "same",
        "first_call_time": "improved",
        "time": "same",
    }


def test_a_clear_gain_goes_on_to_its_verdict(compare, world, monkeypatch):
    monkeypatch.setattr("tunewatch.tracking.timing.goals._PATIENCE_SECONDS", 0)
    world.chance = SimpleNamespace(lognormvariate=lambda *_: 1)
    world.speeds_of_new = (0.95, 1.05, 1, 0.9, 1.1)
    world.release("fastlib", "1.1", size=20_000, seconds=0.002)
    rows = compare("installed", "fastlib==1.1")
    assert {row["verdict"] for row in rows if row["metric"] == "time"} == {"improved"}


def test_a_night_blames_a_change_in_a_wide_class(compare, world):
    world.configure(blame_budget=60)
    world.release("fastlib", "1.1", size=20_000, seconds=0.004)
    night = json.loads(world.project.tunewatch("nightly", "--json", code=1).stdout)
    (cause,) = night["causes"]
    assert classes(cause["changes"]) == {"Uses", "ForFast"}


def test_a_breach_on_both_sides_is_told_once_and_holds_no_release(compare, world):
    world.wrong = {"cases.ForFast": "packed samples see each other"}
    told = []
    for version in ("1.1", "1.2"):
        world.release("fastlib", version, **USUAL)
        night = json.loads(world.project.tunewatch("nightly", "--json").stdout)
        assert night["accepted"]["fastlib"] == version
        told.append(night["new_breaches"])
    assert told == [world.wrong, {}]


@pytest.mark.parametrize(
    ("new", "options", "verdict", "sides"),
    [
        ({}, {}, "same", ["1.1"]),
        ({}, {"bench": "ForFast"}, "same", ["1.0", "1.1"]),
        ({"skip": "not today"}, {}, "broken", ["1.0", "1.1"]),
    ],
)
def test_an_unasked_check_runs_on_the_old_side_only_if_the_new_one_does_not_pass(
    compare, world, new, options, verdict, sides
):
    world.only_checked = {"ForFast"}
    world.release("fastlib", "1.1", **USUAL | new)
    rows = compare("installed", "fastlib==1.1", **options)
    assert {row["verdict"] for row in rows if row["benchmark"] == "cases.ForFast"} == {verdict}
    own = [record for record in world.project.records() if record.case.benchmark == "cases.ForFast"]
    assert sorted({record.outcome.versions["fastlib"] for record in own}) == sides


def test_a_night_with_checks_of_one_side_can_be_reported_and_published(compare, world):
    world.only_checked = {"ForFast"}
    world.release("fastlib", "1.1", **USUAL)
    said = world.project.tunewatch("nightly")
    assert "so the old side was not run" in said.stderr and "2 cases execute it" in said.stdout
    assert "1.1" in world.project.tunewatch("status").stdout
    world.project.tunewatch("publish")


def test_discovery_is_told_of_a_class_and_of_its_heirs():
    class Wide(tunewatch.Benchmark):
        wide_for, preloads, only_checked = ["peft"], ["trl"], True

    class Heir(Wide):
        pass

    class Usual(Wide):
        wide_for, only_checked = None, False

    kinds = (tunewatch.Benchmark, Wide, Heir, Usual)
    methods = [vars(kind.time_step) | {"name": f"{kind.__name__}.time_step"} for kind in kinds]
    assert of_classes(methods, "wide_for") == {"Wide": ("peft",), "Heir": ("peft",)}
    assert of_classes(methods, "preloads").keys() == {"Wide", "Heir", "Usual"}
    assert classes_that_only_check(methods) == {"Wide", "Heir"}
    with pytest.raises(TypeError, match=r"wide_for must be a list: write \['peft'\]"):
        type("Wrong", (tunewatch.Benchmark,), {"wide_for": "peft"})
