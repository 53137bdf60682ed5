"""Steps in a series. The noise is seeded, so the rates are the same in every run."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import RECORD

from tunewatch import find_changes
from tunewatch.analysis.series import comparable_groups, lasting_rises, steps_in


def noisy(levels, seed=0, correlation=0.0, outliers=0.0):
    random = np.random.default_rng(seed)
    noise = random.normal(0, 0.02, len(levels))
    for n in range(1, len(noise)):
        noise[n] = correlation * noise[n - 1] + math.sqrt(1 - correlation**2) * noise[n]
    return np.exp(noise + 0.3 * (random.random(len(levels)) < outliers)) * levels


def found(values, **options):
    return [(each.index, round(each.ratio, 1)) for each in find_changes(values, **options)]


def test_several_steps_and_a_recovery():
    levels = [1] * 70 + [1.5] * 70 + [0.75] * 100 + [1.5] * 8 + [0.75] * 117
    assert found(noisy(levels)) == [(70, 1.5), (140, 0.5), (240, 2.0), (248, 0.5)]


@pytest.mark.parametrize("noise", [{}, {"outliers": 0.05}, {"correlation": 0.7}])
def test_noise_alone_is_rarely_a_step_and_a_tenth_mostly_is(noise):
    alarms = sum(bool(find_changes(noisy([1] * 100, seed, **noise))) for seed in range(300))
    stepped = (noisy([1] * 60 + [1.1] * 40, seed, **noise) for seed in range(100))
    hits = sum(any(abs(each.index - 60) <= 3 for each in find_changes(s)) for s in stepped)
    assert alarms <= 18 and hits >= 90


def test_gaps_keep_their_places():
    values = [1, None, 1, math.nan, 1, 1, math.inf, None, 2, 2, -math.inf, 2]
    assert found(values) == [(8, 2.0)]


@pytest.mark.parametrize(
    "values", [[], [1], [0] * 50, [7] * 50, [None] * 50, [1] * 30 + [9] + [1] * 30, [1, 2] * 30]
)
def test_nothing_is_found_in(values):
    assert find_changes(values) == []


def test_zeros():
    assert found([0] * 10 + [5] * 10 + [0] * 10) == [(10, math.inf), (20, 0)]


def test_the_threshold():
    values = [100] * 20 + [100.5] * 20
    assert found(values) == [] and found(values, threshold=0.001) == [(20, 1.0)]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.none() | st.floats(), st.integers(1, 12)), max_size=12))
@pytest.mark.filterwarnings("error")
def test_any_numbers_give_ordered_steps_at_finite_points(runs):
    values = [value for value, length in runs for _ in range(length)]
    changes = find_changes(values)
    assert [each.index for each in changes] == sorted({each.index for each in changes})
    assert all(math.isfinite(values[each.index]) and each.ratio != 1 for each in changes)


def test_a_count_steps_at_once_and_only_what_lasts_is_suspect():
    steps = steps_in([1e6, 3e6, None, 1e6, 1e6 + 100, 2e6], "peak_memory", "bytes", 0.01)
    assert [each.index for each in steps] == [1, 3, 5]
    assert lasting_rises(steps, 0.01) == steps[2:]


def test_machines_and_benchmark_versions_are_never_joined():
    others = [
        replace(RECORD, machine=replace(RECORD.machine, threads=99)),
        replace(RECORD, benchmark_version="another"),
    ]
    assert comparable_groups([RECORD, *others, RECORD]) == [[RECORD] * 2, others[:1], others[1:]]


@pytest.mark.outer
def test_it_needs_no_torch():
    code = "import sys, tunewatch; tunewatch.find_changes([1]); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
