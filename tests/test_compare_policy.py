"""How a comparison confirms what it finds, on made-up measurements."""

import itertools
import json
import signal
import time
from pathlib import Path

import pytest

import tunewatch
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import judge_time
from tunewatch.core.case import Case
from tunewatch.core.status import Status
from tunewatch.core.stopping import OutOfTime, limited_to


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
    assert sorted(versions["fastlib"] for versions, _ in world.jobs) == ["1.0", "1.0", "1.1", "1.1"]
    assert all("flops" in effort["leave_out"] for _, effort in world.jobs)


def test_a_count_that_differs_only_once_is_inconclusive(compare, world):
    world.traits["fastlib", "1.1"], calls = {"size": 10_000}, itertools.count()
    world.extra_size = lambda versions: 5000 if next(calls) == 1 else 0
    row = compare()["peak_memory"]
    assert (row["verdict"], row["reason"]) == ("inconclusive", "it did not repeat")


def test_a_night_trusts_its_own_counts_over_an_earlier_record(compare, world):
    world.project.tunewatch("run", "HEAD", "--with", "fastlib==1.1")
    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"] | {"edited": True}
    _, changes, _ = world.project.night(code=0)
    assert changes["peak_memory"]["verdict"] == "same"


@pytest.mark.parametrize(("threshold", "verdict"), [(0.1, "regressed"), (0.5, "same")])
def test_the_stored_turns_give_the_verdict_again(compare, world, threshold, verdict):
    row = compare(threshold=threshold)["time"]
    (stored,) = tunewatch.load_history(project=world.project.folder).comparisons
    (timing,) = stored["timings"]
    assert row in stored["changes"] and len(timing["turns"]) == row["pairs"]
    thresholds = Thresholds({"time": timing["threshold"]}, timing["false_discovery_rate"])
    key = Case(timing["benchmark"], timing["params"]), timing["metric"]
    again = judge_time(*key, timing["turns"], thresholds)
    assert (
        again.to_json() | {"calls": row["calls"], "reason": row["reason"]} == row
        and row["verdict"] == verdict
    )


@pytest.mark.parametrize("time_all", [False, True])
def test_a_case_that_runs_nothing_that_differs_is_timed_only_on_request(compare, world, time_all):
    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"]
    row = compare(time_all=time_all)["time"]
    assert (row["verdict"], row["pairs"]) == ("same", 3 if time_all else 0)
    assert ("runs nothing that differs" in (row["reason"] or "")) != time_all
    assert len(world.jobs) == 2
    stored = world.project.records()
    assert ["time" in record.outcome.metrics for record in stored] == [time_all, time_all]


def test_a_record_without_times_is_not_resumed_and_hides_no_earlier_time(compare, world, project):
    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"]
    project.results()
    compare()
    *_, report = json.loads(project.tunewatch("report", "--json").stdout)["reports"]
    assert report["rows"][0]["time"] == 0.004
    swept = json.loads(project.tunewatch("sweep", "fastlib", "1.1", "--json").stdout)["results"]
    assert swept[0]["metrics"]["time"] == 0.004


def test_an_interrupted_comparison_has_its_finished_verdicts_and_goes_on(compare, world, project):
    def interrupt(params):
        if params["kind"] == "second":
            raise KeyboardInterrupt

    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"] | {"edited": True}
    world.kinds, world.on_pair = ["first", "second", "third"], interrupt
    with pytest.raises(tunewatch.Interrupted) as interrupted:
        compare()
    result = interrupted.value.result
    conclusions = [case["conclusion"] for case in result.to_json()["cases"]]
    assert (result.exit_code, conclusions) == (130, ["same", "unknown", "unknown"])
    (stored,) = tunewatch.load_history(project=project.folder).comparisons
    assert stored["changes"] == result.rows and stored["stopped"] == "it was interrupted"

    timed = []
    world.on_pair = timed.append
    compare()
    assert {params["kind"] for params in timed} == {"second", "third"}
    *_, whole = tunewatch.load_history(project=project.folder).comparisons
    assert [case["conclusion"] for case in whole["cases"]] == ["same"] * 3
    assert len(whole["timings"]) == 3 and not any(project.folder.glob("history/*/unfinished/*"))


def test_a_comparison_of_other_cases_leaves_the_saved_verdicts_alone(compare, world):
    def interrupt(params):
        if params["kind"] == "second":
            raise KeyboardInterrupt

    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"] | {"edited": True}
    world.kinds, world.on_pair = ["first", "second", "third"], interrupt
    with pytest.raises(tunewatch.Interrupted):
        compare()
    compare(bench="third")
    timed = []
    world.on_pair = timed.append
    compare()
    assert {params["kind"] for params in timed} == {"second", "third"}


def test_a_verdict_is_saved_though_its_folder_is_removed_just_then(compare, monkeypatch):
    removed, make = [], Path.mkdir

    def make_and_remove(folder, *given, **options):
        make(folder, *given, **options)
        if folder.parent.name == "unfinished" and options.get("parents") and not removed:
            folder.rmdir()
            removed.append(folder)

    monkeypatch.setattr(Path, "mkdir", make_and_remove)
    assert compare()["time"]["verdict"] == "regressed" and removed


def test_saved_verdicts_do_not_outlive_a_change_of_the_thresholds(compare, world):
    def interrupt(params):
        if params["kind"] == "second":
            raise KeyboardInterrupt

    world.kinds, world.on_pair = ["first", "second"], interrupt
    with pytest.raises(KeyboardInterrupt):
        compare(threshold=0.5)
    timed = []
    world.on_pair = timed.append
    compare()
    assert {params["kind"] for params in timed} == {"first", "second"}


def test_a_case_that_is_named_after_the_package_goes_first(compare, world):
    timed = []
    world.kinds, world.on_pair = ["plain", "fastlib"], timed.append
    compare()
    assert [kind for kind, _ in itertools.groupby(each["kind"] for each in timed)] == [
        "fastlib",
        "plain",
    ]


def test_a_block_is_stopped_at_its_deadline_and_the_callers_alarm_is_put_back():
    signal.setitimer(signal.ITIMER_REAL, 600)
    try:
        with pytest.raises(OutOfTime), limited_to(time.time()):
            time.sleep(600)
    finally:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    assert left > 0 and signal.getsignal(signal.SIGALRM) is signal.SIG_DFL


@pytest.mark.parametrize(
    ("fault", "jobs"), [("TypeError: no such argument", 2), ("OSError: port", 6)]
)
def test_only_a_failure_that_other_jobs_can_cause_is_tried_again_alone(compare, world, fault, jobs):
    world.traits["fastlib", "1.1"] = world.traits["fastlib", "1.0"]
    world.wrong, world.status_of_wrong = {"cases.Uses": fault}, Status.FAILED
    compare()
    assert len(world.jobs) == jobs
