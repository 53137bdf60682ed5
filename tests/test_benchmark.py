"""The class that users write against."""

import importlib.util
import math
import subprocess
import sys

import pytest
import torch

import tunewatch
from tunewatch.core.metric import METRICS, OF_SCRIPTS
from tunewatch.core.settings import Effort


class Projection(tunewatch.Benchmark):
    param_names = ["hidden"]
    params = [[16, 32]]
    builds = calls = 0

    def build(self, hidden):
        self.builds += 1
        self.x = torch.randn(4, hidden, device=self.device)
        layer = torch.nn.Linear(hidden, hidden, device=self.device)

        def run():
            self.calls += 1
            return layer(self.x)

        return tunewatch.Step(run=run, tokens=4)


@pytest.mark.outer
def test_importing_tunewatch_and_its_benchmarks_does_not_import_torch():
    families = ("kernels", "lora", "generation", "encoder", "quantization")
    modules = ", ".join(
        ["tunewatch.cli.commands", *(f"tunewatch.benchmarks.{x}" for x in families)]
    )
    check = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_setup_builds_once_and_the_inherited_methods_really_run_the_step():
    benchmark = Projection()
    for _ in range(3):
        benchmark.setup(16)
        benchmark.teardown(16)
    assert (benchmark.builds, benchmark.calls) == (1, 1)
    benchmark.time_step(16)
    benchmark.peakmem_host(16)
    assert (benchmark.builds, benchmark.calls) == (1, 3)


def test_each_metric_has_a_track_method_and_all_share_one_measurement():
    benchmark = Projection()
    assert benchmark.track_flops(16) == 2 * 4 * 16 * 16
    calls = benchmark.calls
    shown = METRICS.keys() - {*OF_SCRIPTS, "host_memory"}
    tracked = {name: getattr(benchmark, f"track_{name}")(16) for name in shown}
    assert benchmark.calls == calls
    assert math.isnan(tracked["device_time"])
    assert len(tracked["time"]["samples"]) >= 5
    assert benchmark.track_flops(32) == 2 * 4 * 32 * 32


def test_build_is_seeded():
    first, second = Projection(), Projection()
    first.setup(16)
    second.setup(16)
    assert torch.equal(first.x, second.x)


@pytest.mark.parametrize(("tier", "sizes"), [("", [1]), ("standard", [1]), ("full", [8, 9])])
def test_tiers_choose_the_parameters_and_plain_params_ignore_them(monkeypatch, tier, sizes):
    class Tiered(tunewatch.Benchmark):
        tiers = {"smoke": {"kind": ["a"], "size": [1]}, "full": {"size": [8, 9], "kind": ["a"]}}

    monkeypatch.setenv("TUNEWATCH_TIER", tier)
    assert (Tiered.param_names, Tiered.params) == (["kind", "size"], [["a"], sizes])
    assert Projection.params == [[16, 32]]


@pytest.mark.parametrize(
    ("tiers", "message"),
    [
        ({"smok": {"size": [1]}}, "did you mean 'smoke'"),
        ({"smoke": {"size": [1]}, "full": {}}, "give 'size' in every tier"),
        ({"smoke": {"dtype": "bf16"}}, "must be a list"),
    ],
)
def test_malformed_tiers_are_refused(tiers, message):
    with pytest.raises(ValueError, match=message):
        type("Bad", (tunewatch.Benchmark,), {"tiers": tiers})


def test_a_step_given_a_result_instead_of_a_function_is_refused():
    with pytest.raises(TypeError, match="run must be a function, not Tensor"):
        tunewatch.Step(run=torch.ones(1))


SOURCE = """
import tunewatch
SIZE = 8

def helper():
    return SIZE + 1

class Case(tunewatch.Benchmark):
    params = [[1]]
    def build(self, n):
        return tunewatch.Step(lambda: helper() * 2)
"""


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("        return tune", "        # A comment.\n        return tune", True),
        ("helper():\n", "helper():\n    '''A docstring.'''\n\n", True),
        ("[[1]]", "[[1, 2]]", True),
        ("* 2", "* 3", False),
        ("+ 1", "+ 2", False),
        ("SIZE = 8", "SIZE = 9", False),
    ],
)
def test_the_default_version_follows_behaviour_alone(tmp_path, old, new, kept):
    def version(source, name):
        (tmp_path / name).write_text(source)
        spec = importlib.util.spec_from_file_location("cases", tmp_path / name)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.Case.version

    assert old in SOURCE
    assert (version(SOURCE, "a.py") == version(SOURCE.replace(old, new), "b.py")) is kept


def test_a_version_set_on_purpose_stands_and_is_not_shared_with_subclasses():
    class Parent(Projection):
        version = "7"

    class Child(Parent):
        def build(self, hidden):
            return super().build(hidden * 2)

    assert Parent.version == "7"
    assert Child.version not in ("7", Projection.version)


def measured(**fields):
    class Single(tunewatch.Benchmark):
        track_half = tunewatch.track_timing("half")

        def build(self):
            return tunewatch.Step(**{"run": lambda: None} | fields)

    benchmark = Single()
    return benchmark, benchmark.measure(effort=Effort(min_samples=4, max_samples=4, warmup_calls=3))


def test_timings_become_metrics_from_the_timed_calls_alone():
    readings = iter([9.0, 9.0, 9.0, 1.0, 2.0, 3.0, 4.0])
    benchmark, outcome = measured(timings=lambda: {"half": next(readings)})
    assert (outcome.metrics["half"].value, outcome.metrics["half"].unit) == (2.5, "s")
    assert benchmark.track_half() == {"samples": [1.0, 2.0, 3.0, 4.0], "number": 1}


def test_figures_are_kept_and_one_that_is_not_finite_is_wrong():
    _, outcome = measured(figures=lambda: {"parameters": 7, "loss": torch.tensor(math.nan)})
    assert (outcome.status, outcome.reason) == ("wrong", "loss is nan")
    assert outcome.figures == {"parameters": 7}


def test_work_in_another_process_gets_no_figure_that_would_be_this_ones():
    _, outcome = measured(external=True)
    assert set(outcome.metrics) == {"time", "first_call_time"}
    assert set(outcome.metrics) | set(outcome.absent) == set(METRICS)
    assert outcome.host_memory is None
