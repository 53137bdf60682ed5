"""The rules behind verdicts, on made-up measurements whose truth is known."""

import math
import random
import statistics
from collections import Counter

import pytest

from tunewatch.analysis.counts import judge_outcomes
from tunewatch.analysis.energy import judge_energy
from tunewatch.analysis.operators import changed_operators
from tunewatch.analysis.rounds import judge_rounds, needs_another_round
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import BY_THE_MEAN, judge_gpu_timings, judge_timings, log_ratio_of
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.metric import Measurement
from tunewatch.core.profile import Operator, Profile
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status

CASE = Case("cases.Work")


def pair(chance, ratio, between=0.02, disturbed=0.3):
    """Each process has a speed of its own, the machine drifts, and other work stalls some calls."""
    speeds = [math.exp(chance.gauss(0, between / 2**0.5)) * each for each in (1, ratio)]
    turns, drift = [], 1.0
    for _ in range(40):
        drift *= math.exp(chance.gauss(0, 0.005))
        stalls = [chance.expovariate(0.5) * (chance.random() < disturbed) for _ in speeds]
        turns.append(
            tuple(drift * (each + stall) for each, stall in zip(speeds, stalls, strict=True))
        )
    return turns


def sequentially(ratios, seed, thresholds=None, **noise):
    """Add another pair for whatever is still inconclusive, as `compare` does."""
    chance, timings = random.Random(seed), {(Case(f"c{n}"), "time"): [] for n in range(len(ratios))}
    undecided = set(timings)
    for number in range(20):
        for key, ratio in zip(timings, ratios, strict=True):
            if key in undecided:
                timings[key].append(pair(chance, ratio, **noise))
        changes = judge_timings(timings, thresholds or Thresholds())
        if number:
            undecided = {(each.case, "time") for each in changes if each.verdict == "inconclusive"}
        if not undecided:
            break
    return changes


def verdicts(ratio, trials=100, **options):
    return Counter(sequentially([ratio], seed, **options)[0].verdict for seed in range(trials))


def test_equal_code_raises_no_alarm_however_much_processes_differ():
    assert verdicts(1.0) == {"same": 100}
    wild = verdicts(1.0, between=0.2)
    assert wild["regressed"] + wild["improved"] <= 2 and wild["inconclusive"] > 80


def spread_of(pairs):
    return statistics.fmean(log_ratio_of(each) ** 2 for each in pairs) ** 0.5


def test_a_pair_uses_every_turn_where_noise_goes_both_ways():
    chance = random.Random(0)

    def turn():
        return chance.lognormvariate(0, 0.1), chance.lognormvariate(0, 0.1)

    # The best of five gives 3.0% here, and the trimmed mean of all turns 1.9%.
    assert spread_of([turn() for _ in range(60)] for _ in range(200)) < 0.022


def test_a_pair_uses_the_best_of_five_where_many_turns_stall():
    chance = random.Random(0)
    assert spread_of(pair(chance, 1, between=0) for _ in range(200)) < 0.005


def test_a_tenth_is_found_in_either_direction():
    assert verdicts(1.1)["regressed"] >= 98
    assert verdicts(1 / 1.1)["improved"] >= 98


def test_a_verdict_needs_a_size_that_matters():
    assert verdicts(1.02, 20, between=0.002) == {"same": 20}
    assert verdicts(1.02, 20, between=0.002, thresholds=Thresholds({"time": 0.01})) == {
        "regressed": 20
    }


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
def test_paired_device_times_resolve_a_hundredth_but_not_nanoseconds(
    seconds, ratio, chosen, verdict
):
    chance = random.Random(0)
    pairs = [[(seconds, seconds * ratio * chance.gauss(1, 0.001))] * 5 for _ in range(5)]
    (change,) = judge_timings({(CASE, "device_time"): pairs}, Thresholds(chosen))
    assert change.verdict == verdict


def test_the_interval_holds_the_truth_nineteen_times_in_twenty():
    chance = random.Random(0)
    timings = {(Case(f"c{n}"), "time"): [pair(chance, 1.07) for _ in range(6)] for n in range(400)}
    intervals = [each.interval for each in judge_timings(timings, Thresholds())]
    assert 0.92 <= sum(low <= 1.07 <= high for low, high in intervals) / 400 <= 0.99


def test_what_is_significant_alone_need_not_be_among_many():
    chance = random.Random(0)
    lucky = {
        (CASE, "time"): [[(1.0, each)] * 5 for each in (1.06, 1.08, 1.09, 1.1, 1.11, 1.12, 1.14)]
    }
    others = {(Case(f"c{n}"), "time"): [pair(chance, 1.0) for _ in range(3)] for n in range(200)}
    assert judge_timings(lucky, Thresholds())[0].verdict == "regressed"
    assert judge_timings(lucky | others, Thresholds())[0].verdict == "inconclusive"
    found = sequentially([1.1] + [1.0] * 100, seed=0)
    assert [each.case.benchmark for each in found if each.verdict != "same"] == ["c0"]


def outcome(metric, value, unit, **fields):
    return Outcome(Status.OK, metrics={metric: Measurement(value, unit, **fields)})


@pytest.mark.parametrize(
    ("metric", "unit", "old", "new", "verdict"),
    [
        ("peak_memory", "bytes", 1e6, 1.011e6, "regressed"),
        ("peak_memory", "bytes", 1e6, 1.009e6, "same"),
        ("peak_memory", "bytes", 100, 200, "same"),
        ("saved_memory", "bytes", 0, 4096, "regressed"),
        ("saved_memory", "bytes", 4096, 0, "improved"),
        ("flops", "FLOP", 0, 0, "same"),
        ("error", "ratio", 1e-3, 1.9e-3, "same"),
        ("error", "ratio", 1e-3, 5e-3, "regressed"),
        ("error", "ratio", 1e-7, 1e-5, "same"),
        ("energy", "J", 1, 9, "inconclusive"),
        ("first_call_time", "s", 1, 9, "regressed"),
        ("first_call_time", "s", 0.01, 0.3, "same"),
        ("host_memory", "bytes", 4e8, 7e8, "regressed"),
        ("memory_growth", "bytes", 0, 10_000, "regressed"),
        ("graph_breaks", "count", 0, 1, "regressed"),
        ("time", "s", 1, 9, "inconclusive"),
    ],
)
def test_counts(metric, unit, old, new, verdict):
    details = {"tolerance": 0.03} if metric == "error" else {}
    sides = (outcome(metric, each, unit, details=details) for each in (old, new))
    (change,) = judge_outcomes(CASE, *sides, Thresholds())
    assert (change.verdict, change.old, change.new) == (verdict, old, new)


@pytest.mark.parametrize("before", [Status.OK, Status.FAILED, Status.SKIPPED])
def test_a_wrong_case_that_did_not_run_before_may_have_an_older_fault(before):
    sides = Outcome(before), Outcome(Status.WRONG, "it is off")
    (change,) = judge_outcomes(CASE, *sides, Thresholds())
    assert change.verdict == "broken"
    assert ("the fault may be older" in change.reason) == (before is not Status.OK)


def test_work_that_leaves_a_custom_kernel_is_not_more_work():
    hidden = outcome("flops", 1e6, "FLOP", partial=True, details={"opaque": ["fused"]})
    (change,) = judge_outcomes(CASE, hidden, outcome("flops", 3e6, "FLOP"), Thresholds())
    assert change.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("ok", "failed", "broken"),
        ("skipped", "incompatible", "broken"),
        ("failed", "wrong", "broken"),
        ("failed", "failed", "inconclusive"),
        ("failed", "ok", "inconclusive"),
        ("ok", "skipped", "broken"),
        ("skipped", "skipped", "inconclusive"),
        ("skipped", "ok", "inconclusive"),
    ],
)
def test_only_what_is_newly_broken_is_broken(old, new, verdict):
    sides = (Outcome(Status(each), None if each == "ok" else "why") for each in (old, new))
    (change,) = judge_outcomes(CASE, *sides, Thresholds())
    assert change.verdict == verdict and "why" in change.reason


def until_decided(seed, next_pair):
    """Judge up to twenty pairs, which `next_pair` makes from a source of chance."""
    chance, pairs = random.Random(seed), []
    while len(pairs) < 20:
        pairs.append(next_pair(chance))
        changes = judge_timings({(CASE, "time"): pairs}, Thresholds())
        if changes and changes[0].verdict != "inconclusive":
            break
    return changes[0]


def with_slow_calls(seed, every, factor):
    """Judge pairs in which one of the new side's calls in `every` is `factor` times as slow."""

    def next_pair(chance):
        turns = enumerate(pair(chance, 1.0, disturbed=0.02))
        return [(a, b + (factor - 1) * (n % every == every - 1)) for n, (a, b) in turns]

    return until_decided(seed, next_pair)


@pytest.mark.parametrize(("every", "factor"), [(5, 3), (20, 10)])
def test_a_few_slow_calls_are_a_regression_of_the_mean(every, factor):
    found = [with_slow_calls(seed, every, factor) for seed in range(20)]
    assert {(each.verdict, each.reason) for each in found} == {("regressed", BY_THE_MEAN)}
    ratio = statistics.median(each.ratio for each in found)
    assert ratio == pytest.approx(1 + (factor - 1) / every, rel=0.05)


def test_rare_stalls_of_the_machine_are_none():
    found = verdicts(1.0, disturbed=0.05)
    assert found["regressed"] + found["improved"] == 0


def with_one_stall_a_pair(seed, where):
    """Judge pairs of twenty turns. `where` gives the place and the side of each one's slow call."""

    def next_pair(chance):
        turns = [[chance.gauss(1, 0.01), chance.gauss(1, 0.01)] for _ in range(20)]
        place, side = where(chance)
        turns[place][side] += 2
        return turns

    return until_decided(seed, next_pair)


@pytest.mark.parametrize(("side", "verdict"), [(0, "improved"), (1, "regressed")])
def test_a_slow_call_that_comes_at_one_place_in_every_process_needs_five_pairs(side, verdict):
    found = with_one_stall_a_pair(0, lambda _: (7, side))
    assert (found.verdict, found.reason, found.pairs) == (verdict, BY_THE_MEAN, 5)
    assert found.ratio == pytest.approx(1.1 if side else 1 / 1.1, rel=0.01)


def test_a_slow_call_that_comes_anywhere_needs_many_more_pairs():
    found = [with_one_stall_a_pair(seed, lambda c: (c.randrange(20), 1)) for seed in range(20)]
    assert all(each.verdict != "same" for each in found)
    assert statistics.median(each.pairs for each in found) >= 12


def test_equal_stalls_that_hit_either_side_raise_no_alarm():
    found = (
        with_one_stall_a_pair(seed, lambda chance: (chance.randrange(20), chance.randrange(2)))
        for seed in range(300)
    )
    assert not any(each.verdict.is_change for each in found)


def first_calls(*rounds):
    return [[outcome("first_call_time", seconds, "s") for seconds in each] for each in rounds]


@pytest.mark.parametrize(
    ("rounds", "verdict", "is_open"),
    [
        (first_calls((1, 4), (1, 4)), "inconclusive", True),
        (first_calls((1, 4), (1, 4), (1.2, 3)), "regressed", False),
        (first_calls((1, 4), (1, 1)), "same", False),
        (first_calls((1, 4), (4, 4)), "inconclusive", False),
    ],
)
def test_what_varies_must_differ_in_three_rounds_of_three(rounds, verdict, is_open):
    rows = judge_rounds(CASE, rounds, Thresholds())
    assert (rows[0].verdict, needs_another_round(rows)) == (verdict, is_open)


@pytest.mark.parametrize(
    ("time", "watts", "verdict"),
    [
        (1.0, [305], "same"),
        (1.3, [300], "regressed"),
        (0.5, [400, 410], "improved"),
        (1.0, [400], "inconclusive"),
        (1.0, [400, 390], "regressed"),
        (1.0, [400, 300], "inconclusive"),
    ],
)
def test_energy_is_the_paired_time_times_the_power(time, watts, verdict):
    rounds = [
        [outcome("energy", 1, "J", details={"mean_watts": power}) for power in (300, new)]
        for new in watts
    ]
    (timed,) = judge_timings({(CASE, "time"): [[(1.0, time)] * 5] * 5}, Thresholds())
    (row,) = judge_outcomes(CASE, *rounds[0], Thresholds())
    assert judge_energy(row, timed, rounds, Thresholds().of("energy")).verdict == verdict


def test_more_flops_are_put_down_to_the_operator_that_counts_them():
    def profile(flops, views):
        counted = Measurement(flops, "FLOP", details={"by_operator": {"aten.mm": flops}})
        operators = [Operator("aten::view", calls=views), Operator("aten::mm", calls=2)]
        return Profile(operators, [], counted, None, False)

    change = Change(Case("cases.Uses", {}), "flops", Verdict.REGRESSED, "FLOP", 300, 400)
    rows = changed_operators(profile(300, 1), profile(400, 50), change)
    assert [(row.name, row.change) for row in rows] == [
        ("aten::mm", "grew"),
        ("aten::view", "grew"),
    ]


def slow_pair(ratio, turns):
    return [(0.3, 0.3 * ratio * (1.03 if turn % 2 else 0.97)) for turn in range(turns)]


def test_on_a_gpu_two_slow_pairs_bound_a_time_that_they_do_not_decide():
    timings = {(CASE, "time"): [slow_pair(1.03, 20), slow_pair(1.045, 20)]}
    (plain,), (row,) = (
        judge(timings, Thresholds()) for judge in (judge_timings, judge_gpu_timings)
    )
    assert row.verdict == plain.verdict == "inconclusive"
    assert 1 < row.interval[0] < row.interval[1] < 1.075 < plain.interval[1]


def test_on_a_gpu_a_pair_with_more_turns_weighs_more():
    timings = {(CASE, "time"): [slow_pair(1, 20), slow_pair(1.02, 6)]}
    (row,) = judge_gpu_timings(timings, Thresholds())
    assert row.verdict == "same" and 1 < row.ratio < 1.008
