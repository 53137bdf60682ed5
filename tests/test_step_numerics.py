"""The numerics of a `Step`: its outputs and its figures."""

import json

import pytest

pytestmark = pytest.mark.outer

CASES = """
import os, sys, tunewatch

class Uses(tunewatch.Benchmark):
    param_names = ["kind"]
    params = [["scaled", "summed", "figure", "blank", "nothing", "autocast"]]

    def build(self, kind):
        import torch
        from fastlib import NEW
        print(kind, file=open(os.path.expanduser("~/built"), "a", 1))
        if "tunewatch.harness.observed_step" in sys.modules:
            print(kind, file=open(os.path.expanduser("~/observed"), "a", 1))
        x = torch.randn(64, 512)
        @torch.autocast("cpu", torch.bfloat16)
        def under_autocast():
            # Like a GPU's, these sums come out a little different in each process.
            torch.manual_seed(os.getpid())
            jitter = 1 + 2e-4 * torch.randn(512)
            return ((x * jitter) @ x.T).float()
        runs = {
            "autocast": under_autocast,
            "scaled": lambda: {"same": x, "logits": x * (1.001 if NEW else 1)},
            "summed": lambda: x.flip(1).cumsum(1)[:, -1] if NEW else x.sum(1),
            "blank": lambda: torch.empty(1000 if NEW else 9000),
        }
        figures = (lambda: {"loss": 73.6 if NEW else 6.07}) if kind == "figure" else None
        return tunewatch.Step(runs.get(kind, lambda: 1), figures=figures)

class Hungry(tunewatch.Benchmark):
    def build(self):
        import torch
        from fastlib import NEW
        x = torch.ones(256, 256)
        def run():
            kept = [x.double() for _ in range(4 if NEW else 1)]
            return x.t().sum()
        return tunewatch.Step(run)
"""


@pytest.fixture
def released(project, index):
    index.install("fastlib", "1.0", "NEW = False")
    project.configure({"budget": 0.01, "track": ["fastlib"], "blame_budget": 0})
    project.commit({"benchmarks/cases.py": CASES})
    index.release("fastlib", "1.1", "NEW = True")
    return project


def test_outputs_and_figures_are_compared_and_a_night_holds_the_release(released, one_pair):
    done = released.tunewatch("nightly", "-b", "Uses.track_peak", "--json", code=1)
    night = json.loads(done.stdout)
    rows = {row["params"]["kind"]: row for row in night["changes"] if row["metric"] == "numerics"}
    levels = {kind: row["level"] for kind, row in rows.items()}
    assert levels == {
        "scaled": "changed",
        "summed": "rounding",
        "figure": "changed",
        "blank": "identical",
        "autocast": "rounding",
    }
    # Sides that are closer than any noise floor need no further run.
    observed = set((released.home / "observed").read_text().split())
    assert "scaled" in observed and observed.isdisjoint({"summed", "autocast"})
    assert (released.home / "built").read_text().split().count("autocast") == 2
    assert (rows["scaled"]["what"], rows["scaled"]["parameters"]) == ("output", ["logits"])
    assert rows["figure"]["reason"] == "The figure loss is 73.6 in place of 6.07."
    (advice,) = (each for each in night["advice"] if each["target"] == "fastlib")
    assert advice["decision"] == "hold" and "the numerics of cases.Uses" in advice["reason"]


def test_blame_names_the_allocations_behind_memory(released):
    words = ["blame", "installed", "fastlib==1.1", "-b", "Hungry.track_peak"]
    shown = released.tunewatch(*words, "--metric", "peak_memory", code=1).stdout
    assert "aten::_to_copy" in shown and "512 KiB → 2.00 MiB" in shown
    assert "kept = [x.double() for" in shown and "as_strided" not in shown
