"""The rules behind verdicts, on made-up measurements whose truth is known."""

import pytest

from tunewatch.analysis.counts import judge_outcomes
from tunewatch.analysis.energy import judge_energy
from tunewatch.analysis.operators import changed_operators
from tunewatch.analysis.rounds import judge_rounds, needs_another_round
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import judge_time
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.metric import Measurement
from tunewatch.core.profile import Operator, Profile
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status

CASE = Case("cases.Work")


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


def first_calls(*rounds):
    return [[outcome("first_call_time", seconds, "s") for seconds in each] for each in rounds]


@pytest.mark.parametrize(
    ("rounds", "verdict", "is_open"),
    [
        (first_calls((1, 4), (1, 4)), "inconclusive", True),
        (first_calls((1, 4), (1, 4), (1.2, 3)), "regressed", False),
        (first_calls((1, 4), (1, 1)), "same", False),
        (first_calls((1, 4), (4, 4)), "inconclusive", False),
        (first_calls((4, 1), (4, 4)), "same", False),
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
    timed = judge_time(CASE, "time", [[(1.0, time)] * 5] * 5, Thresholds())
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
