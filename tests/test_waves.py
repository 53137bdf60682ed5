"""How counting and pairs share a GPU, on made-up measurements."""

import pytest

import tunewatch
from tunewatch.core.case import Case
from tunewatch.core.status import Status
from tunewatch.suite.selection import Entry
from tunewatch.tracking.priority import mixed

USUAL = {"seconds": 0.004, "device_time": 0.002, "reserved_memory": 1 << 30}


@pytest.fixture
def compare(world, monkeypatch):
    def verdicts(old=(), new=(), free_bytes=80 << 30):
        world.plug_in_gpu(monkeypatch, free_bytes)
        world.kinds = ["first", "second"]
        world.install("fastlib", "1.0", **USUAL | dict(old))
        world.release("fastlib", "1.1", **USUAL | dict(old) | dict(new), edited=True)
        with world.project.entered():
            rows = tunewatch.compare("installed", "fastlib==1.1", project=world.project.folder).rows
        return {(row["metric"], row["verdict"]) for row in rows if "time" in row["metric"]}

    return verdicts


def test_the_pairs_of_two_cases_are_built_at_once_and_give_the_records(compare, world):
    found = compare(new={"device_time": 0.00203})
    assert found == {("time", "same"), ("device_time", "regressed")}
    assert world.most_live == 16 and world.shared_calls == 0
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


@pytest.mark.parametrize(("hindrance", "is_shared"), [(1.05, True), (1.9, False)])
def test_slow_sides_call_at_once_unless_they_hinder_each_other(
    compare, world, hindrance, is_shared
):
    world.hindrance = hindrance
    found = compare({"seconds": 0.15}, {"seconds": 0.165})
    assert found == {("time", "regressed"), ("device_time", "same")}
    levels = [row["old"] for row in stored_rows(world) if row["metric"] == "time"]
    assert levels == pytest.approx([0.15 * (hindrance if is_shared else 1)] * 2, rel=0.01)


def stored_rows(world):
    (comparison,) = tunewatch.load_history(project=world.project.folder).comparisons
    return comparison["changes"]


@pytest.mark.parametrize(("device_time", "verdict"), [(0.027, "same"), (0.0273, "regressed")])
def test_a_slow_step_needs_few_pairs_to_be_the_same(compare, world, device_time, verdict):
    found = compare({"seconds": 0.15, "device_time": 0.027}, {"device_time": device_time})
    assert found == {("time", "same"), ("device_time", verdict)}
    pairs = {row["metric"]: row["pairs"] for row in stored_rows(world) if row["pairs"]}
    assert pairs["time"] == 2 and (pairs["device_time"] >= 5) == (verdict == "regressed")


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
    started, left = [], list(failures)

    def fail(params):
        started.append(params["kind"])
        return left.pop() if left and params["kind"] == "first" else None

    world.failure_in_counting = fail
    assert compare() == {("time", "same"), ("device_time", "same")}
    assert started.count("first") == jobs and started.count("second") == 2


def test_classes_take_turns_and_the_small_ones_end_early():
    sizes = {"a": 8, "b": 2, "c": 3}
    entries = [Entry(Case(name, {"n": n}), "1", None) for name in sizes for n in range(sizes[name])]
    assert "".join(entry.case.benchmark for entry in mixed(entries, lanes=2)) == "abcaabcaacaaa"
