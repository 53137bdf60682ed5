"""How counting and pairs share a GPU, on made-up measurements."""

import functools
import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
from made_up import compare_on_gpu, stored_rows

from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.footprint import Footprint, Survey
from tunewatch.core.metric import Measurement
from tunewatch.core.pipes import LAST_CORE
from tunewatch.core.status import Status
from tunewatch.runners.job import LiveJob
from tunewatch.runners.own_times import OwnTimes
from tunewatch.runners.pair_timer import Order
from tunewatch.runners.pairs import Pairs
from tunewatch.runners.turns import ask_each
from tunewatch.suite.selection import Entry
from tunewatch.tracking.imports import ImportUse
from tunewatch.tracking.priority import mixed
from tunewatch.tracking.waves import Wave


@pytest.fixture
def compare(world, monkeypatch):
    return functools.partial(compare_on_gpu, world, monkeypatch)


def test_the_pairs_of_two_cases_are_built_at_once_and_give_the_records(compare, world):
    found = compare(new={"device_time": 0.00203})
    assert found == {("time", "same"), ("device_time", "regressed")}
    assert world.most_live == 16 and max(world.calls_among) == 1
    records = world.project.records()
    assert len(records) == len(world.jobs) == 4
    assert all({"time", "device_time"} <= record.outcome.metrics.keys() for record in records)
    assert not any(record.outcome.is_only_counted for record in records)


@pytest.mark.parametrize(("gibibytes", "processes"), [(3, 2), (10, 4), (20, 8)])
def test_a_wave_is_no_larger_than_the_free_memory(compare, world, gibibytes, processes):
    assert compare(free_bytes=gibibytes << 30) == {("time", "same"), ("device_time", "same")}
    assert world.most_live == processes


def test_a_case_that_tunes_its_kernels_is_built_alone(compare, world):
    world.tunes = True
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert world.most_live == 2


@pytest.mark.parametrize("most_that_fit", [1, 3])
def test_a_pair_that_fails_in_a_wave_is_not_held_against_the_release(compare, world, most_that_fit):
    world.most_that_fit = most_that_fit
    assert compare() == {("time", "same"), ("device_time", "same")}


def test_each_turn_begins_on_the_core_on_which_the_other_side_ended():
    moves, cores = [], itertools.count(1)

    def job():
        def answer(**_):
            moves[-1].append(core := next(cores))
            return {"time": 1.0, "core": 0.5, LAST_CORE: core}

        pipes = SimpleNamespace(ask=lambda asked: moves.append([asked["core"]]), answer=answer)
        return LiveJob(pipes, SimpleNamespace(closed=False, fileno=int), None)

    assert ask_each([job(), job()], "time") == [{"time": 1.0, "core": 0.5}] * 2
    assert moves == [[None, 1], [1, 2]]


@pytest.mark.parametrize(("device_time", "is_steady"), [(0.0038, True), (0.002, False)])
def test_a_step_that_keeps_the_gpu_busy_needs_few_pairs(compare, world, device_time, is_steady):
    assert compare({"device_time": device_time}) == {("time", "same"), ("device_time", "same")}
    assert {row["pairs"] < 3 for row in stored_rows(world) if row["metric"] == "time"} == {
        is_steady
    }


@pytest.mark.parametrize(
    ("factor", "verdict", "most_pairs"),
    [(1.049, "inconclusive", 4), (1.065, "regressed", 12), (1.08, "regressed", 8)],
)
def test_a_long_comparison_only_bounds_a_change_just_short_of_the_threshold(
    compare, world, monkeypatch, factor, verdict, most_pairs
):
    monkeypatch.setattr("tunewatch.tracking.pairing._SECONDS_FOR_ALL", 0)
    world.chance = SimpleNamespace(lognormvariate=lambda *_: 1)
    world.spread_of_processes = 0.002
    assert ("time", verdict) in compare({"seconds": 0.15}, {"seconds": 0.15 * factor})
    assert max(row["pairs"] for row in stored_rows(world) if row["metric"] == "time") <= most_pairs


@pytest.mark.parametrize(
    ("device_time", "factor", "verdict"),
    [(0.003, 1, "inconclusive"), (0.003, 1.05, "regressed"), (0.03, 1, "same")],
)
def test_a_long_comparison_only_bounds_the_device_time_of_a_step_that_hardly_uses_the_gpu(
    compare, world, monkeypatch, device_time, factor, verdict
):
    monkeypatch.setattr("tunewatch.tracking.pairing._SECONDS_FOR_ALL", -1)
    world.chance = SimpleNamespace(lognormvariate=lambda *_: 1)
    world.speeds_of_new = (0.988, 1.012, 0.994, 1.006, 1)
    found = compare(
        {"seconds": 0.3, "device_time": device_time}, {"device_time": device_time * factor}
    )
    assert found == {("time", "same"), ("device_time", verdict)}
    pairs = {row["pairs"] for row in stored_rows(world) if row["metric"] == "device_time"}
    assert (pairs == {3}) == (verdict == "inconclusive")


def test_one_percent_is_caught_in_a_step_that_keeps_the_gpu_busy(compare):
    found = compare({"device_time": 0.0038}, {"device_time": 0.003838})
    assert found == {("time", "same"), ("device_time", "regressed")}


def test_a_noisy_change_on_the_device_gets_more_than_the_usual_most_pairs(compare, world):
    world.chance = SimpleNamespace(lognormvariate=lambda *_: 1)
    world.speeds_of_new = (0.992, 1.008, 0.996, 1.004, 1)
    short = {"seconds": 0.001, "device_time": 0.00008}
    assert ("device_time", "regressed") in compare(short, {"device_time": 0.0000807})
    pairs = [row["pairs"] for row in stored_rows(world) if row["metric"] == "device_time"]
    assert 20 < max(pairs) < 40


def test_a_change_that_five_pairs_do_not_show_needs_no_further_wave(compare, world, monkeypatch):
    waves, take_wave = [], Pairs.take_wave
    monkeypatch.setattr(Pairs, "take_wave", lambda *given: waves.append(take_wave(*given)))
    world.chance = SimpleNamespace(lognormvariate=lambda *_: 1)
    world.speeds_of_new = (0.999, 1.001, 1.002, 0.998, 1, 1)
    assert ("device_time", "regressed") in compare(new={"device_time": 0.00203}, kinds="abc")
    pairs = [row["pairs"] for row in stored_rows(world) if row["metric"] == "device_time"]
    assert max(pairs) == 6 and len(waves) == 2


def test_a_change_of_power_is_read_again_in_a_pair_and_needs_no_round(compare, world):
    compare({"energy": 1.0}, {"seconds": 0.003, "device_time": 0.001, "energy": 0.5})
    assert {row["verdict"] for row in stored_rows(world) if row["metric"] == "energy"} == {
        "improved"
    }
    assert len(world.jobs) == 4


@pytest.mark.parametrize(("energy", "readings"), [(1.08, 0), (1.3, 2)])
def test_power_is_read_again_only_if_the_energy_may_have_changed(
    compare, monkeypatch, energy, readings
):
    rereads, reread = [], OwnTimes.read_power
    monkeypatch.setattr(OwnTimes, "read_power", lambda *given: rereads.append(reread(*given)))
    found = compare({"energy": 1.0}, {"device_time": 0.00206, "energy": energy})
    assert ("device_time", "regressed") in found and len(rereads) == readings


def test_a_change_rests_on_pairs_from_more_than_one_import():
    wave, order = Wave(lanes=1, room=100), Order(Entry(Case("a", {}), "1", None), 0, ["time"])
    wave.add([order] * 5, memory=1, use=ImportUse())
    assert len(wave.orders) == 3
    wave = Wave(lanes=3, room=100)
    wave.add([order] * 4, memory=1, use=ImportUse(1, Counter([0])))
    assert [each.lane for each in wave.orders] == [1, 2, 0, 1]


@pytest.mark.parametrize(("device_time", "verdict"), [(0.027, "same"), (0.0273, "regressed")])
def test_a_slow_step_needs_few_pairs_to_be_the_same(compare, world, device_time, verdict):
    found = compare({"seconds": 0.15, "device_time": 0.027}, {"device_time": device_time})
    assert found == {("time", "same"), ("device_time", verdict)}
    pairs = {row["metric"]: row["pairs"] for row in stored_rows(world) if row["pairs"]}
    assert pairs["time"] <= 2 and (pairs["device_time"] >= 5) == (verdict == "regressed")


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
    world.reason_of_failure = reason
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
def test_a_case_whose_numerics_changed_is_timed_only_until_a_loss_is_ruled_out(
    compare, world, monkeypatch, factor, verdict
):
    def changed(entry, _):
        return Change(entry.case, "numerics", Verdict.CHANGED, reason="it is made up")

    monkeypatch.setattr("tunewatch.tracking.numerics._judge_surveys", changed)
    assert ("device_time", verdict) in compare(new={"device_time": 0.002 * factor})
    pairs = {row["pairs"] for row in stored_rows(world) if row["metric"] == "device_time"}
    assert (pairs == {3}) == (factor < 1)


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
