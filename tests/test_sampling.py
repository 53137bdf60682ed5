import itertools
import random

import pytest

from tunewatch.core.settings import Effort
from tunewatch.meters.sampling import median_margin, sample


def simulate(durations, **effort):
    """Sample on a clock that only the calls advance."""
    durations, clock = iter(durations), [0.0]

    def take():
        duration = next(durations)
        clock[0] += duration
        return duration

    return sample(take, Effort(**effort), now=lambda: clock[0]), clock[0]


def jittering(level, share, seed=0):
    generator = random.Random(seed)
    return (level * generator.lognormvariate(0, share) for _ in itertools.count())


def test_steady_calls_stop_long_before_the_budget():
    measurement, spent = simulate(jittering(0.01, 0.005), budget=10)
    assert measurement.details["stopped_by"] == "precision"
    assert measurement.value == pytest.approx(0.01, rel=0.005)
    assert not measurement.noisy
    assert spent < 3


def test_scattered_calls_spend_the_budget_and_say_that_they_are_noisy():
    measurement, spent = simulate(jittering(0.01, 0.6), budget=1)
    assert measurement.details["stopped_by"] == "budget"
    assert measurement.noisy
    assert 1 <= spent < 1.6


def test_drift_is_noise_although_neighbouring_samples_agree():
    measurement, _ = simulate(0.002 * (1 + call / 300) for call in itertools.count())
    assert measurement.noisy


def test_warm_up_outlasts_calls_that_are_still_getting_faster():
    warming = [0.03 * 0.95**call for call in range(20)]
    measurement, _ = simulate(itertools.chain(warming, itertools.repeat(0.01)), budget=2)
    assert set(measurement.samples) == {0.01}


def test_a_call_longer_than_the_budget_still_gets_the_least_number_of_samples():
    measurement, _ = simulate(jittering(5.0, 0.05))
    assert (measurement.details["warmup_calls"], len(measurement.samples)) == (1, 5)


def test_three_slow_calls_that_agree_are_enough_unless_a_count_is_given():
    assert len(simulate(jittering(5.0, 0.0005))[0].samples) == 3
    assert len(simulate(jittering(5.0, 0.0005), min_samples=5, max_samples=5)[0].samples) == 5


def test_rare_stalls_move_neither_the_value_nor_the_verdict():
    measurement, _ = simulate(itertools.cycle([0.001] * 19 + [0.05]))
    assert (measurement.value, measurement.noisy) == (0.001, False)


def test_one_sample_has_no_interval_and_counts_as_noisy():
    measurement, _ = simulate([0.5], min_samples=1, max_samples=1, warmup=0)
    assert (measurement.value, measurement.interval, measurement.noisy) == (0.5, None, True)


def test_the_interval_holds_the_true_median_about_19_times_in_20():
    def holds(seed):
        samples = list(itertools.islice(jittering(1, 0.1, seed), 100))
        return abs(sorted(samples)[50] - 1) <= median_margin(samples)

    assert 0.9 <= sum(map(holds, range(1000))) / 1000 <= 0.99


def test_statistics_of_the_samples():
    measurement, _ = simulate(map(float, range(101)), min_samples=101, max_samples=101, warmup=0)
    percentiles = {f"p{each}": each for each in (10, 20, 25, 50, 75, 80, 90)}
    assert measurement.statistics() == pytest.approx(
        {"mean": 50, "deviation": 29.3, **percentiles}, rel=1e-3
    )
