"""The searches of `blame`, on levels that are made up."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunewatch.analysis.bisection import Culprit, Level, Scale, find_steps, isolate

UP = Scale(rising=True, share=0.05)


def search(values, scale=UP):
    probed = []

    def probe(place):
        probed.append(place)
        return None if values[place] is None else Level(values[place])

    return find_steps(len(values), probe, scale), len(probed) - 2


def culprits(factors, level):
    probed = []

    def probe(moved):
        probed.append(moved)
        return None if (value := level(moved)) is None else Level(value)

    return isolate(list(factors), probe, UP), len(probed) - 2


@settings(derandomize=True, database=None)
@given(st.integers(2, 2000).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n - 1))))
def test_one_step_takes_log2_probes(shape):
    count, at = shape
    steps, probes = search([1] * at + [2] * (count - at))
    assert steps == [(at - 1, at)]
    assert probes <= math.ceil(math.log2(count - 1))


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ([1, 1, 2, 2, 2, 2, 3, 3, 3], [(1, 2), (5, 6)]),
        ([1, 1, 1, 9, 9, 1, 1, 2, 2], [(6, 7)]),
        ([1, 2, 2, 2, 9, 9, 2, 2, 2], [(0, 1)]),
        ([1, 3, 3, 3, 3, 3, 2, 2, 2], [(0, 1)]),
        ([2, 2, 1, 1, 1, 2, 2, 4, 4], [(6, 7)]),
        ([0, 0, 0, 5, 5], [(2, 3)]),
        ([1, 1, None, None, None, 1, 2, 2], [(5, 6)]),
        ([1, 1, 1, None, None, 2, 2, 2], [(2, 5)]),
        ([1, 1.01, 1.02, 2, 2.01, 2.02], [(2, 3)]),
    ],
)
def test_the_lasting_steps_are_found(values, steps):
    assert search(values)[0] == steps


def test_a_fall_is_found_as_a_rise_is():
    assert search([4, 4, 4, 1, 1], Scale(rising=False, share=0.05))[0] == [(2, 3)]


def test_a_long_broken_stretch_is_not_walked_through():
    steps, probes = search([1] * 100 + [None] * 700 + [2] * 200)
    assert steps == [(99, 800)]
    assert probes < 30


def test_levels_within_their_margins_are_one():
    levels = [Level(1), Level(1.08, 0.1), Level(2, 0.1), Level(2, 0.1)]
    assert find_steps(4, levels.__getitem__, UP) == [(1, 2)]


@pytest.mark.parametrize("cause", "ahp")
def test_one_of_many_packages(cause):
    found, probes = culprits("abcdefghijklmnop", lambda moved: 1 + (cause in moved))
    assert found == [Culprit([cause], [], [])]
    assert probes <= 4 + 2


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (lambda m: 1 + ("a" in m) + ("d" in m), ["a||", "d||"]),
        (lambda m: (1 + 4 * ("b" in m)) * (1 + ("c" in m)), ["b||", "c||"]),
        (lambda m: max(1, 3 * ("a" in m), 2 * ("c" in m)), ["a||", "c||"]),
        (lambda m: 1 + ({"b", "d"} <= m), ["d|b|"]),
        (lambda m: 1 + ({"a", "b", "d"} <= m), ["d|ab|"]),
        (lambda m: None if "d" in m and "a" not in m else 1 + ("d" in m), ["d||a"]),
        (lambda m: None if "a" in m and "b" not in m else 1 + ("a" in m), ["a||b"]),
        (lambda m: None if ("b" in m) != ("c" in m) else 1 + ("b" in m), ["bc||"]),
    ],
    ids=["sum", "product", "hidden", "two", "three", "needs", "needs-later", "inseparable"],
)
def test_several_packages(level, expected):
    found, _ = culprits("abcd", level)
    assert ["|".join(map("".join, each)) for each in found] == expected
