"""The estimator, the scheduler and the turns, on made-up times whose truth is known."""

import functools
import itertools
import math
import statistics
from collections import Counter
from types import SimpleNamespace

import pytest
import scipy
from made_up import compare_on_gpu, stored_rows
from timing_simulation import (
    LARGE_SUITE,
    LEAST_COVERAGE,
    MOST_FALSE_ALARMS,
    MOST_MISSED,
    SCENARIOS,
    WALL_TIMES,
    simulate,
)

import tunewatch
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import estimate, judge_time
from tunewatch.core.case import Case
from tunewatch.core.settings import Effort
from tunewatch.harness.step import Step
from tunewatch.harness.turn_timer import TurnTimer
from tunewatch.meters.call import Call
from tunewatch.runners import crowding
from tunewatch.runners.crowding import Crowding

CASE = Case("cases.Work")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_interval_covers_and_a_loss_is_not_the_same(scenario):
    losses = [simulate(kind, scenario, 1.1, cases=1, comparisons=25) for kind in WALL_TIMES]
    assert statistics.fmean(each.covered for each in losses) >= LEAST_COVERAGE
    assert statistics.fmean(each.same for each in losses) <= MOST_MISSED
    assert statistics.fmean(each.worse for each in losses) >= 0.5


def test_equal_sides_rarely_raise_an_alarm():
    equal = [simulate(kind, name, 1, 1, 10) for kind in WALL_TIMES for name in SCENARIOS]
    assert statistics.fmean(each.alarms for each in equal) <= MOST_FALSE_ALARMS
    assert statistics.fmean(each.covered for each in equal) >= LEAST_COVERAGE
    assert statistics.fmean(each.same for each in equal) >= 0.75


@pytest.mark.parametrize("kind", WALL_TIMES)
def test_a_large_suite_raises_no_more_alarms(kind):
    rates = simulate(kind, "processes 5%", 1, LARGE_SUITE, comparisons=1)
    assert not rates.alarms and rates.covered >= LEAST_COVERAGE


def pairs_of(*ratios, turns=5):
    return [[(1.0, ratio)] * turns for ratio in ratios]


def test_equal_pairs_give_students_interval_with_the_looks_share_of_alpha():
    ratios = (1.199, 1.2, 1.202, 1.201)
    logs = [*map(math.log, ratios)]
    expected = scipy.stats.ttest_1samp(logs, 0).confidence_interval(1 - 0.02 / 6)
    assert estimate(pairs_of(*ratios)).interval == pytest.approx([*map(math.exp, expected)], 1e-4)


def test_what_is_a_change_alone_need_not_be_one_among_many():
    pairs = pairs_of(1.06, 1.08, 1.1, 1.1, 1.12, 1.14)
    alone, among = (judge_time(CASE, "time", pairs, Thresholds({}, 0.01 / n)) for n in (1, 150))
    assert (alone.verdict, among.verdict) == ("regressed", "inconclusive")
    assert among.interval == [1, alone.interval[1]]


def test_two_pairs_or_one_long_one_give_no_interval():
    assert estimate(pairs_of(1, 1)).interval is None
    assert estimate([*pairs_of(1, 1), *pairs_of(1, turns=500)]).interval is None


def test_the_subject_is_the_mean():
    turns = [(3, 4.8) if call % 10 == 0 else (1, 1) for call in range(20)]
    row = judge_time(CASE, "time", [turns] * 3, Thresholds())
    assert (row.verdict, row.old, row.ratio) == ("regressed", 1.2, pytest.approx(1.15))


def test_a_timing_of_zero_has_a_verdict():
    assert judge_time(CASE, "part", [[(0, 0)] * 7] * 3, Thresholds()).verdict == "same"


@pytest.mark.parametrize(
    ("seconds", "ratio", "chosen", "verdict"),
    [
        (80e-6, 1.01, {}, "regressed"),
        (80e-6, 1.004, {}, "same"),
        (80e-6, 1.01, {"device_time": 0.02}, "same"),
        (5e-6, 1.02, {}, "same"),
        (5e-6, 1.06, {}, "regressed"),
    ],
)
def test_device_times_resolve_a_hundredth_but_not_nanoseconds(seconds, ratio, chosen, verdict):
    pairs = [[(seconds, seconds * ratio * noise)] * 5 for noise in (0.9995, 1.0005, 1, 1, 1)]
    assert judge_time(CASE, "device_time", pairs, Thresholds(chosen)).verdict == verdict


@pytest.fixture
def compare(world):
    world.install("fastlib", "1.0", seconds=0.004)
    world.release("fastlib", "1.1", seconds=0.004, edited=True)

    def time_row(**options):
        with world.project.entered():
            folder = world.project.folder
            rows = tunewatch.compare("installed", "fastlib==1.1", project=folder, **options).rows
        return next(row for row in rows if row["metric"] == "time")

    return time_row


def test_every_pair_comes_from_imports_of_its_own(compare, world):
    world.speeds_of_new = (0.98, 1.02, 1)
    pairs = compare()["pairs"]
    assert pairs > 3 and world.imports == 2 * pairs


def test_a_slow_import_is_no_change(compare, world):
    speeds = itertools.chain([1.08], itertools.repeat(1))
    world.speed_of_import = lambda versions: next(speeds) if versions["fastlib"] == "1.1" else 1
    assert compare()["verdict"] == "same"


def test_a_budget_is_not_spent_for_its_own_sake(compare):
    assert compare(budget="40m")["pairs"] == 3


@pytest.mark.parametrize(("patience", "verdict"), [(0, "inconclusive"), (1000, "same")])
def test_a_bounded_time_goes_on_only_while_that_is_cheap(
    compare, world, monkeypatch, patience, verdict
):
    monkeypatch.setattr("tunewatch.tracking.timing.goals._PATIENCE_SECONDS", patience)
    world.speeds_of_new = (0.985, 1.015, 1)
    row = compare()
    assert row["verdict"] == verdict and row["interval"][1] < 1.1


def test_the_pairs_of_short_attempts_add_up(compare, world):
    world.speeds_of_new, processes = (0.98, 1.02, 1), itertools.count(1)

    def interrupt_every_third_pair(_):
        if next(processes) % 5 == 0:
            raise KeyboardInterrupt

    world.on_pair, counts = interrupt_every_third_pair, []
    for _ in range(2):
        with pytest.raises(tunewatch.Interrupted) as interrupted:
            compare()
        counts += [row["pairs"] for row in interrupted.value.result.rows if row["metric"] == "time"]
    assert counts == [2, 4]


@pytest.mark.parametrize("phase", [0, 3, 7, 11, 16, 19])
def test_one_slow_call_in_twenty_is_caught_wherever_it_falls(world, monkeypatch, phase):
    world.slow_phase, world.slow_factor = phase, 7
    compare = functools.partial(compare_on_gpu, world, monkeypatch, kinds=["only"])
    assert ("time", "regressed") in compare({"seconds": 0.15}, {"slow_every": 20})
    (row,) = (row for row in stored_rows(world) if row["metric"] == "time")
    assert row["interval"][0] < 1.3 < row["interval"][1]


def crowding_after(monkeypatch, turns):
    """Each turn has a side, and the seconds that its threads ran and its main one waited."""
    monkeypatch.setattr(crowding, "usable_cores", lambda: [0, 1])
    found, totals, now = Crowding(), Counter(), [0]
    monkeypatch.setattr(crowding.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(
        crowding,
        "_threads_of",
        lambda _: {
            "main": crowding._Thread(False, totals["main"], totals["waited"]),
            "helper": crowding._Thread(True, totals["helper"], 0),
        },
    )
    for side, main, helper, waited in turns:
        with found.watching(side, [1]):
            totals.update(main=main, helper=helper, waited=waited)
            now[0] += main + waited
        found.begins_now()
    return found


@pytest.mark.parametrize(
    ("waited", "new_helper", "is_crowded", "is_fair"),
    [(0.2, 1, False, True), (0.2, 0, False, True), (2, 1, True, True), (2, 0, True, False)],
)
def test_crowded_cores_cannot_hide_a_loss_of_threads(
    monkeypatch, waited, new_helper, is_crowded, is_fair
):
    found = crowding_after(monkeypatch, [(0, 1, 1, waited), (1, 1, new_helper, waited)] * 3)
    assert (found.has_begun, found.is_fair) == (is_crowded, is_fair)


def test_a_side_that_fills_the_cores_itself_is_not_crowded(monkeypatch):
    assert not crowding_after(monkeypatch, [(0, 1, 5, 2), (1, 1, 5, 2)] * 3).has_begun


def test_a_prepared_turn_does_not_reset_again(monkeypatch):
    made, now = [], [0]
    monkeypatch.setattr("tunewatch.harness.turn_timer.time.perf_counter", lambda: now[0])
    monkeypatch.setattr("tunewatch.harness.turn_timer.gc", SimpleNamespace(collect=int, freeze=int))

    def work(name, seconds):
        made.append(name)
        now[0] += seconds

    call = Call(lambda: work("run", 1), lambda: work("reset", 5), on_gpu=False)
    timer = TurnTimer(SimpleNamespace(call=call, compiled=False, step=Step(call.run)), Effort())
    timer.answer("prepare")
    answers = [timer.answer("turn", clock="time", calls=1, core=None) for _ in range(2)]
    assert [(each["reading"], each["seconds"]) for each in answers] == [
        ({"time": 1}, 1),
        ({"time": 1}, 6),
    ]
    assert made == ["reset", "run"] * 3
