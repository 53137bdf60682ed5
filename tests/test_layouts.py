"""Verdicts when an import makes all of its forks slower, on made-up measurements."""

import itertools
import random
from collections import Counter

import pytest

import tunewatch
from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.case import Case
from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.suite.selection import Entry
from tunewatch.tracking.hand_written import judge_methods

SECONDS = 0.004


@pytest.fixture
def compare(world):
    world.install("fastlib", "1.0", seconds=SECONDS)
    world.release("fastlib", "1.1")

    def time_row(ratio, old=(), new=(), **options):
        """The first imports of the `old` and the `new` side have these speeds."""
        world.traits["fastlib", "1.1"] |= {"seconds": ratio * SECONDS, "edited": True}
        usual = itertools.repeat(1)
        speeds = {"1.0": itertools.chain(old, usual), "1.1": itertools.chain(new, usual)}
        world.speed_of_import = lambda versions: next(speeds[versions["fastlib"]])
        with world.project.entered():
            folder = world.project.folder
            rows = tunewatch.compare("installed", "fastlib==1.1", project=folder, **options).rows
        return next(row for row in rows if row["metric"] == "time")

    return time_row


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize("speeds", [[1.08], [1.06, 1.06], [1.09, 1.08], [1.07, 1.06, 1.07]])
def test_slow_imports_are_no_change(compare, side, speeds):
    assert compare(1, **{side: speeds})["verdict"] in ("same", "inconclusive")


@pytest.mark.parametrize("speeds", [[1.09], [1, 1.09]])
def test_other_imports_outweigh_a_slow_one(compare, speeds):
    row = compare(1, new=speeds)
    assert row["verdict"] == "same" and row["pairs"] <= 15


@pytest.mark.parametrize("ratio", [1.07, 1.1])
def test_a_slow_import_of_the_old_side_hides_no_regression(compare, ratio):
    assert compare(ratio, old=[1.07])["verdict"] != "same"


@pytest.mark.parametrize(
    ("ratio", "verdict", "imports"),
    [
        (1, "same", 2),
        (1.5, "regressed", 2),
        (1.11, "regressed", 2),
        (1.085, "regressed", 3),
        (1.055, "regressed", 5),
        (0.945, "improved", 5),
    ],
)
def test_a_smaller_change_takes_more_imports(compare, world, ratio, verdict, imports):
    row = compare(ratio)
    assert (row["verdict"], world.imports) == (verdict, 2 * imports)
    (stored,) = tunewatch.load_history(project=world.project.folder).comparisons
    (timing,) = stored["timings"]
    assert len(timing["imports"]) == row["pairs"] and len(set(timing["imports"])) == imports


def test_a_change_below_the_default_threshold_can_still_be_shown(compare):
    assert compare(1.03, threshold=0.02)["verdict"] == "regressed"


def test_one_import_is_enough_if_no_layout_could_hide_the_threshold(compare, world):
    assert (compare(1, threshold=0.2)["verdict"], world.imports) == ("same", 2)


def test_a_change_that_runs_out_of_pairs_says_what_it_lacks(compare, world):
    world.configure(max_pairs=6)
    row = compare(1.06)
    assert row["verdict"] == "inconclusive" and "too few imports" in row["reason"]


@pytest.mark.parametrize(("busy_share", "imports"), [(0.9, 3), (0.3, 5)])
def test_a_time_that_is_mostly_the_gpus_needs_no_further_import(
    compare, world, monkeypatch, busy_share, imports
):
    world.plug_in_gpu(monkeypatch)
    for traits in world.traits.values():
        traits |= {"device_time": busy_share * SECONDS, "reserved_memory": 1 << 30}
    assert (compare(1.06)["verdict"], world.imports) == ("regressed", 2 * imports)


def one_in_five_is_slow(chance):
    while True:
        yield chance.uniform(1.03, 1.09) if chance.random() < 0.2 else 1


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (1.12, "regressed")])
def test_random_layouts_give_no_wrong_verdict(compare, world, ratio, verdict):
    world.spread_of_processes = 0.01
    speeds = one_in_five_is_slow(random.Random(0))
    found = Counter(compare(ratio, speeds, speeds)["verdict"] for _ in range(20))
    assert found.keys() <= {verdict, "inconclusive"} and found[verdict] >= 16


@pytest.mark.parametrize(
    ("ratio", "imports", "verdict"),
    [
        (1.0, [0, 0, 0], "inconclusive"),
        (1.0, [0, 0, 0, 1], "same"),
        (1.08, [0, 0, 0, 1, 1, 1], "inconclusive"),
        (1.08, [0, 0, 0, 1, 1, 1, 2, 2, 2, 3], "regressed"),
        (1.5, [0] * 5, "regressed"),
    ],
)
def test_the_rounds_of_a_method_need_as_many_imports(ratio, imports, verdict):
    def ran(seconds):
        return Outcome(Status.OK, metrics={"time_it": Measurement(seconds, "s")})

    entry = Entry(Case("cases", {}), "1", None, method="time_it")
    rounds = [[ran(1 + place / 1000), ran(ratio)] for place in range(len(imports))]
    assert judge_methods({entry: rounds}, Thresholds(), imports)[entry].verdict == verdict


def test_a_case_that_starts_again_on_one_thread_may_use_its_imports_again(compare, world):
    started, waited = [], itertools.count()
    world.on_pair = started.append
    # The threads begin to wait in the fifth pair, which would have given the verdict.
    world.seconds_waited = lambda: next(waited) if len(started) > 8 else 0
    row = compare(1.2)
    assert (row["verdict"], row["one_thread"], row["pairs"]) == ("regressed", True, 5)
    assert world.imports == 4
