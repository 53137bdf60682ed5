"""How counting and pairs share a GPU, on made-up measurements."""

import functools
import itertools

import pytest
from made_up import compare_on_gpu, stored_rows

from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.footprint import Footprint, Survey
from tunewatch.core.metric import Measurement
from tunewatch.core.status import Status
from tunewatch.suite.selection import Entry
from tunewatch.tracking.priority import mixed


@pytest.fixture
def compare(world, monkeypatch):
    return functools.partial(compare_on_gpu, world, monkeypatch)


def test_the_pairs_of_two_cases_are_built_at_once_and_give_the_records(compare, world):
    found = compare(new={"device_time": 0.00203})
    assert found == {("time", "same"), ("device_time", "regressed")}
    assert world.most_live == 12
    records = world.project.records()
    assert len(records) == len(world.jobs) == 4
    assert all({"time", "device_time"} <= record.outcome.metrics.keys() for record in records)
    assert not any(record.outcome.is_only_counted for record in records)


@pytest.mark.parametrize(("gibibytes", "processes"), [(3, 2), (10, 4), (20, 8)])
def test_a_wave_is_no_larger_than_the_free_memory(compare, world, gibibytes, processes):
    assert compare(free_bytes=gibibytes << 30) == {("time", "same"), ("device_time", "same")}
    assert world.most_live == processes


def test_a_case_in_which_cudnn_searches_is_built_alone(compare, world):
    world.builds_alone = True
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert world.most_live == 2


def test_the_first_pairs_of_cases_that_autotune_have_a_wave_of_their_own(compare, world):
    world.autotunes, started = True, []
    world.on_pair = lambda params: started.append((params["kind"], len(world.live)))
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert started[:4] == [("first", 0), ("first", 1), ("second", 2), ("second", 3)]
    assert [alive for _, alive in started[4:]] == [*range(8)]


def test_a_case_that_finds_the_gpu_full_still_shares_later_waves(compare, world):
    world.most_that_fit, alive = 8, []
    world.on_pair = lambda _: alive.append(len(world.live))
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert alive == [*range(12), *range(4)]


@pytest.mark.parametrize("most_that_fit", [1, 3])
def test_a_pair_that_fails_in_a_wave_is_not_held_against_the_release(compare, world, most_that_fit):
    world.most_that_fit = most_that_fit
    assert compare() == {("time", "same"), ("device_time", "same")}


def test_one_percent_is_caught_in_a_step_that_keeps_the_gpu_busy(compare):
    found = compare({"device_time": 0.0038}, {"device_time": 0.003838})
    assert found == {("time", "same"), ("device_time", "regressed")}


def test_a_change_of_power_is_read_again_in_a_pair_and_needs_no_round(compare, world):
    compare({"energy": 1.0}, {"seconds": 0.003, "device_time": 0.001, "energy": 0.5})
    assert {row["verdict"] for row in stored_rows(world) if row["metric"] == "energy"} == {
        "improved"
    }
    assert len(world.jobs) == 4


@pytest.mark.parametrize(("energy", "readings"), [(1.03, 1), (1.3, 2)])
def test_power_is_read_again_only_if_it_seems_to_have_moved(compare, world, energy, readings):
    compare({"energy": 1.0}, {"device_time": 0.00206, "energy": energy}, kinds=["only"])
    assert world.requests["alone"] == 2 * readings
    (row,) = (row for row in stored_rows(world) if row["metric"] == "energy")
    assert row["verdict"] == ("regressed" if energy > 1.15 else "same")


def test_a_process_that_ends_once_costs_only_its_pair(compare, world):
    endings = iter([True])
    world.ends_at = lambda request: request == "skip" and next(endings, False)
    assert compare() == {("time", "same"), ("device_time", "same")}


def fail_counts(world, kind, failures):
    """Have one case's first jobs fail. Return a list that gains the kind of each job."""
    started, left = [], list(failures)

    def fail(params):
        started.append(params["kind"])
        return left.pop() if left and params["kind"] == kind else None

    world.failure_in_counting = fail
    return started


@pytest.mark.parametrize(
    ("failures", "jobs"),
    [
        ([Status.OUT_OF_MEMORY], 4),
        ([Status.FAILED, Status.FAILED], 4),
        ([Status.OUT_OF_MEMORY] * 6, 8),
        ([Status.FAILED], 3),
    ],
)
def test_a_count_that_finds_the_gpu_full_is_tried_among_others_before_it_runs_alone(
    compare, world, failures, jobs
):
    started = fail_counts(world, "first", failures)
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert started.count("first") == jobs and started.count("second") == 2


@pytest.mark.parametrize(
    ("reason", "jobs"),
    [
        ("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", 4),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", 4),
        ("RuntimeError: cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR", 4),
        ("AcceleratorError: CUDA error: an illegal memory access was encountered", 3),
    ],
)
def test_one_side_is_tried_among_others_again_only_if_a_cuda_library_gave_up(
    compare, world, reason, jobs
):
    world.error_in_counting = RuntimeError(reason)
    started = fail_counts(world, "first", [Status.FAILED])
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert started.count("first") == jobs


def test_a_count_that_finds_the_gpu_full_twice_waits_for_half_of_the_others(compare, world):
    started = fail_counts(world, 0, [Status.OUT_OF_MEMORY] * 4)
    compare({"unused": True}, kinds=range(80))
    assert [place for place, kind in enumerate(started[::2]) if kind == 0] == [0, 16, 52]


@pytest.mark.parametrize("streams", [1, 2])
def test_pairs_have_one_queue_only_if_neither_side_uses_more_streams(compare, world, streams):
    compare({"launches": 10}, {"streams": streams})
    assert set(world.had_one_queue) == {streams == 1}


@pytest.mark.parametrize(
    ("readings", "verdict", "counts"),
    [
        ([9000] * 5, "regressed", 5),
        ([9000, 9000, 9000, 9000, 2100], "same", 5),
        ([9000, 9000, 2100], "same", 3),
    ],
)
def test_a_growth_must_show_in_five_counts_and_needs_no_round(
    compare, world, monkeypatch, readings, verdict, counts
):
    left, outcome = list(readings), world.outcome

    def varying(versions, own):
        found = outcome(versions, own)
        if versions["fastlib"] == "1.1" and left:
            found.metrics["memory_growth"] = Measurement(left.pop(0), "bytes")
        return found

    monkeypatch.setattr(world, "outcome", varying)
    compare({"memory_growth": 2100}, kinds=["only"])
    (row,) = (row for row in stored_rows(world) if row["metric"] == "memory_growth")
    assert row["verdict"] == verdict and len(world.jobs) == 2 * counts
    assert all(record.outcome.absent.get("time") is None for record in world.project.records())


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([27_776, 14_384], [36_480, 9200], "same"),
        ([36_480, 9200, 9200], [27_776, 14_384, 10_000], "same"),
        ([36_480, *[9200] * 8], [20_000] * 9, "inconclusive"),
    ],
)
def test_a_growth_whose_counts_disagree_is_counted_only_while_it_may_be_a_loss(
    compare, world, monkeypatch, old, new, verdict
):
    left, outcome, jobs = {"1.0": list(old), "1.1": list(new)}, world.outcome, []

    def varying(versions, own):
        found = outcome(versions, own)
        if readings := left[versions["fastlib"]]:
            found.metrics["memory_growth"] = Measurement(readings.pop(0), "bytes")
        return found

    monkeypatch.setattr(world, "outcome", varying)
    world.on_job = jobs.append
    compare(kinds=["only"])
    (row,) = (row for row in stored_rows(world) if row["metric"] == "memory_growth")
    assert row["verdict"] == verdict and len(world.jobs) == 2 * len(old)
    assert jobs == ["count_case"] * 2 + ["count_growth"] * 2 * (len(old) - 1)


@pytest.mark.parametrize(("factor", "verdict"), [(0.97, "inconclusive"), (1.03, "regressed")])
def test_a_case_whose_numerics_changed_is_timed_only_if_it_looks_slower(
    compare, world, monkeypatch, factor, verdict
):
    def changed(entry, _):
        return Change(entry.case, "numerics", Verdict.CHANGED, reason="it is made up")

    monkeypatch.setattr("tunewatch.tracking.numerics._judge_surveys", changed)
    assert ("device_time", verdict) in compare(new={"device_time": 0.002 * factor})
    pairs = {row["pairs"] for row in stored_rows(world) if row["metric"] == "device_time"}
    assert pairs == {1 if factor < 1 else 3}


@pytest.mark.parametrize(("far_counts", "is_timed"), [(2, False), (3, True)])
def test_calls_that_are_far_apart_are_timed_only_if_three_counts_show_it(
    compare, world, monkeypatch, far_counts, is_timed
):
    counts = itertools.count()

    def survey(versions, own):
        is_held_up = versions["fastlib"] == "1.1" and next(counts) < far_counts
        return Survey(Footprint(seconds=0.02 if is_held_up else 0.004))

    monkeypatch.setattr(world, "survey", survey)
    assert compare(kinds=["only"]) == {("time", "same"), ("device_time", "same")}
    assert len(world.jobs) == 6 and bool(world.most_live) == is_timed


def test_classes_take_turns_and_the_small_ones_end_early():
    sizes = {"a": 8, "b": 2, "c": 3}
    entries = [Entry(Case(name, {"n": n}), "1", None) for name in sizes for n in range(sizes[name])]
    assert "".join(entry.case.benchmark for entry in mixed(entries, at_once=2)) == "abcaabcaacaaa"
