"""How two sides take turns, with made-up jobs and a made-up clock."""

import itertools
import random
import statistics
from types import SimpleNamespace

import pytest

from tunewatch.runners import order, turns
from tunewatch.runners.turns import Conversation


@pytest.fixture
def stage(monkeypatch):
    """Give the clock, and the names of the jobs in the order in which they were asked."""
    stage = SimpleNamespace(now=0.0, asked=[])
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: stage.now))
    monkeypatch.setattr(order, "_CHANCE", random.Random(0))
    return stage


def job(stage, name, seconds):
    """Make a job whose calls take these `seconds`. As in a real one, a row's first is untimed."""

    def ask(question):
        calls = question["calls"]
        row = [*itertools.islice(seconds, calls + (calls > 1))]
        stage.now += sum(row)
        stage.asked.append(name)
        return {"time": statistics.fmean(row[-calls:])}

    return SimpleNamespace(ask=ask, freeze=lambda: None, core=None)


def converse(stage, old, new, budget=0.25):
    jobs = [job(stage, "old", old), job(stage, "new", new)]
    sides = Conversation(jobs, budget, lambda *_: False, long=True).readings(["time"])
    return [[each["time"] for each in side] for side in sides]


def share_of_repeats(names):
    return statistics.fmean(one == other for one, other in itertools.pairwise(names))


def test_quick_calls_alternate_and_either_side_may_lead(stage):
    converse(stage, itertools.repeat(0.002), itertools.repeat(0.002))
    assert share_of_repeats(stage.asked) < 0.05
    assert 0.25 < statistics.fmean(name == "old" for name in stage.asked[::2]) < 0.75


def test_each_turn_of_slow_calls_has_its_own_order(stage):
    converse(stage, itertools.repeat(0.03), itertools.repeat(0.03), budget=3)
    assert share_of_repeats(stage.asked) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("period", [5, 20])
@pytest.mark.parametrize("phase", range(5))
def test_a_regular_slow_call_cannot_hide_in_the_untimed_one(stage, period, phase):
    # Four of these calls make a turn, and the untimed one is the fifth.
    usual = 0.00026
    new = (usual * (1 + period * (call % period == phase)) for call in itertools.count())
    _, seconds = converse(stage, itertools.repeat(usual), new)
    assert statistics.fmean(seconds) == pytest.approx(2 * usual, rel=0.15)
