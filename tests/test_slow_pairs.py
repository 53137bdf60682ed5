"""How steps that keep a GPU's host busy are timed, on made-up measurements."""

import functools
import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest
from made_up import compare_on_gpu, stored_rows, stored_turns

from tunewatch.core.metric import POWER_NOT_READ

SLOW = {"seconds": 0.15, "device_time": 0.027}
SAME = {("time", "same"), ("device_time", "same")}
SLOWER = {("time", "regressed"), ("device_time", "same")}


@pytest.fixture
def compare(world, monkeypatch):
    return functools.partial(compare_on_gpu, world, monkeypatch)


@pytest.fixture
def asked(world):
    asked = Counter()
    world.on_question = lambda clock: asked.update([clock])
    return asked


def hold_up(world, seconds):
    world.least_seconds_among = lambda processes: seconds if processes > 1 else 0


def rows_of(world, metric):
    return [row for row in stored_rows(world) if row["metric"] == metric]


@pytest.mark.parametrize("held_up_to", [0, 0.155, 0.16, 0.165, 0.17, 0.18, 0.2, 0.25])
@pytest.mark.parametrize("loss", [1.07, 1.1, 1.2])
def test_a_loss_cannot_hide_in_the_wait_for_a_shared_card(compare, world, held_up_to, loss):
    hold_up(world, held_up_to)
    assert compare(SLOW, {"seconds": 0.15 * loss}) == SLOWER
    assert [row["ratio"] for row in rows_of(world, "time")] == pytest.approx([loss] * 2, abs=0.02)


@pytest.mark.parametrize("hindrance", [1, 1.3])
def test_equal_sides_need_few_turns_with_the_card_to_themselves(compare, world, hindrance):
    world.hindrance = hindrance
    assert compare(SLOW | {"launches": 10}, kinds="abcdef") == SAME
    assert {len(pair) for pair in stored_turns(world, "time")} == {20, 6}
    assert world.calls_among[1] == 6 * 2 * 3
    assert [row["old"] for row in rows_of(world, "time")] == pytest.approx([0.15] * 6, rel=0.02)
    # All twelve pairs warm up at once, and four call at once.
    assert sorted(world.calls_among)[-2:] == [8, 24]


@pytest.mark.parametrize(("hindrance", "held_up_to"), [(1.7, 0), (1, 0.17)])
def test_calls_that_could_hide_a_loss_only_look_for_slow_ones(
    compare, world, hindrance, held_up_to
):
    world.hindrance = hindrance
    hold_up(world, held_up_to)
    assert compare(SLOW) == SAME
    assert {len(pair) for pair in stored_turns(world, "time")} == {4}


def test_a_change_is_confirmed_with_the_card_to_itself(compare, world):
    assert compare(SLOW, {"seconds": 0.165}, kinds=["only"]) == SLOWER
    assert [len(pair) for pair in stored_turns(world, "time")][:5] == [20, 6, 4, 4, 4]


@pytest.mark.parametrize("held_up_to", [0, 0.28, 1.0])
@pytest.mark.parametrize("phase", [0, 6, 13, 16, 18, 19])
def test_one_slow_call_in_twenty_is_caught_wherever_it_falls(compare, world, held_up_to, phase):
    hold_up(world, held_up_to)
    world.slow_phase = phase
    assert compare(SLOW, {"slow_every": 20}, kinds=["only"]) == SLOWER


@pytest.mark.parametrize("cases", [1, 14])
@pytest.mark.parametrize(("factor", "most_pairs"), [(2.5, 15), (3, 12), (4.7, 10)])
def test_one_slow_call_in_twenty_is_caught_soon_among_many_cases(
    compare, world, cases, factor, most_pairs
):
    world.slow_factor = factor
    assert compare(SLOW | {"energy": 20.0}, {"slow_every": 20}, kinds=range(cases)) == SLOWER
    assert max(row["pairs"] for row in rows_of(world, "time")) <= most_pairs


def test_a_slow_call_that_has_no_fixed_place_gets_the_pairs_that_it_needs(compare, world):
    chance, world.slow_factor = random.Random(0), 3
    world.on_pair = lambda _: setattr(world, "slow_phase", chance.randrange(20))
    assert compare(SLOW, {"slow_every": 20}, kinds=range(6)) == SLOWER
    assert max(row["pairs"] for row in rows_of(world, "time")) > 20


def test_a_slow_call_is_caught_if_it_is_the_first_on_one_thread(compare, world):
    world.slow_phase = 15
    step = {"seconds": 0.05, "launches": 10}
    assert compare(step, {"slow_every": 20}, kinds=["only"]) == SLOWER


@pytest.mark.parametrize("phase", range(5))
def test_one_somewhat_slower_call_in_five_is_caught(compare, world, phase):
    hold_up(world, 0.2)
    world.slow_factor, world.slow_phase = 1.7, phase
    assert compare(SLOW, {"slow_every": 5}, kinds=["only"]) == SLOWER


def test_one_stall_does_not_cost_a_long_pair_of_turns(compare, world):
    world.slow_factor, world.slow_phase = 1.3, 996
    assert compare(SLOW | {"launches": 10}, {"slow_every": 1000}, kinds=["only"]) == SAME
    assert world.calls_among[1] == 2 * 3


def test_a_slow_call_is_caught_in_a_case_that_is_built_alone(compare, world):
    world.tunes = True
    assert compare(SLOW, {"slow_every": 20}, kinds=["only"]) == SLOWER


@pytest.mark.parametrize(("on_one_thread", "level"), [(0.9, 0.135), (1.5, 0.15)])
def test_a_slow_step_uses_one_thread_unless_that_slows_it(compare, world, on_one_thread, level):
    world.time_on_one_thread, world.hindrance = on_one_thread, 2
    assert compare(SLOW | {"launches": 10}) == SAME
    assert [row["old"] for row in rows_of(world, "time")] == pytest.approx([level] * 2, rel=0.02)
    recorded = [record.outcome.metrics["time"].value for record in world.project.records()]
    assert recorded == pytest.approx([0.15] * 4, rel=0.03)


@pytest.mark.parametrize("loss", [1.15, 1.4])
def test_a_side_that_no_longer_gains_from_its_threads_is_caught(compare, world, loss):
    world.seconds_on_one_thread = 0.15 * loss
    assert compare(SLOW | {"launches": 10}, {"seconds": 0.15 * loss}) == SLOWER


def test_equal_kernels_in_equal_time_need_no_reading_of_power(compare, world, asked):
    assert compare(SLOW | {"launches": 10, "energy": 20.0}) == SAME
    assert not asked["alone"]
    assert [row["verdict"] for row in rows_of(world, "energy")] == ["same"] * 2
    outcomes = [record.outcome for record in world.project.records()]
    assert all(outcome.absent["energy"] == POWER_NOT_READ for outcome in outcomes)
    assert not any(outcome.is_only_counted for outcome in outcomes)


@pytest.mark.parametrize(
    "new",
    [{"launches": 11}, {"seconds": 0.2}, {"device_time": 0.04}],
    ids=lambda new: next(iter(new)),
)
def test_the_power_is_read_if_the_kernels_or_a_time_differ(compare, world, new):
    compare(SLOW | {"launches": 100, "energy": 20.0}, new | {"energy": 30.0}, kinds=["only"])
    (row,) = rows_of(world, "energy")
    if "launches" in new:
        assert row["ratio"] == pytest.approx(1.5, rel=0.03)
    else:
        assert (row["verdict"], row["ratio"]) == ("regressed", pytest.approx(1.5, rel=0.03))


@pytest.mark.parametrize(("seconds", "has_parts"), [(0.004, False), (0.05, True)])
def test_a_step_that_seemed_slower_among_others_is_timed_alone_for_its_record(
    compare, world, monkeypatch, asked, seconds, has_parts
):
    survey = world.survey

    def held_up(versions, own):
        found = survey(versions, own)
        return replace(found, footprint=replace(found.footprint, seconds=0.2))

    monkeypatch.setattr(world, "survey", held_up)
    assert compare({"seconds": seconds, "launches": 10}, kinds=["only"]) == SAME
    assert asked["alone"] == 2 and bool(asked["begin_trace"]) == has_parts


def test_a_lost_trace_is_taken_again_with_the_card_to_itself(compare, world):
    traces = itertools.count()
    world.on_question = lambda clock: clock == "end_trace" and not next(traces) % 3 and "is lost"
    assert compare(SLOW, {"device_time": 0.0273}) == {
        ("time", "same"),
        ("device_time", "regressed"),
    }


@pytest.mark.parametrize("place", [0, 5, 9, 20, 40, 70])
def test_a_process_that_ends_once_costs_only_its_pair(compare, world, place):
    questions = itertools.count()
    world.on_question = lambda clock: clock == "time" and next(questions) == place and "ends"
    assert compare(SLOW) == SAME
