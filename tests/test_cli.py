import json
import re
import subprocess
import sys

import pytest
from projects import IDLE

from tunewatch.core.units import human

TIERED = """
import tunewatch

class Product(tunewatch.Benchmark):
    tiers = {
        "smoke": {"provider": ["torch", "absent"], "size": [32]},
        "full": {"provider": ["torch", "absent"], "size": [512, 1024]},
    }

    def build(self, provider, size):
        x = __import__(provider).ones(size, size)
        return tunewatch.Step(lambda: x @ x, tokens=size)
"""


@pytest.mark.outer
def test_run_prints_one_json_document_and_keeps_the_records_where_asked(project, tmp_path):
    commit = project.commit({"benchmarks/cases.py": TIERED})
    results = project.results("--history", "kept", cwd=project.folder / "benchmarks")
    assert [(each["params"], each["status"], each["reason"]) for each in results] == [
        ({"provider": "torch", "size": 32}, "ok", None),
        ({"provider": "absent", "size": 32}, "skipped", "absent is not installed"),
    ]
    measured = results[0]
    assert (measured["benchmark"], measured["commit"]) == ("cases.Product", commit)
    assert measured["metrics"]["flops"] == 2 * 32**3
    assert measured["rates"]["tokens_per_second"] == 32 / measured["metrics"]["time"]
    assert measured["details"]["time"]["p50"] == pytest.approx(measured["metrics"]["time"])
    assert "device_time" not in measured["metrics"]
    assert len(list(project.folder.glob("benchmarks/kept/*/*/*.json"))) == 2


@pytest.mark.outer
def test_a_slow_metric_is_left_out_unless_its_method_is_selected(project):
    project.write("benchmarks/cases.py", IDLE)
    project.tunewatch("run", "-b", "Idle.time_step")
    (partial,) = project.records()
    assert partial.outcome.absent["flops"] == "its method was not selected"
    assert {"build", "first_call", "time"} <= partial.outcome.stages.keys()
    assert sum(partial.outcome.stages.values()) <= partial.duration


@pytest.mark.outer
def test_run_prints_a_table_and_marks_noise(project):
    erratic = """
class Erratic(tunewatch.Benchmark):
    def build(self):
        import itertools, time
        delays = itertools.cycle([0.001, 0.03, 0.01, 0.02])
        return tunewatch.Step(lambda: time.sleep(next(delays)))
"""
    project.write("benchmarks/cases.py", TIERED + erratic)
    output = project.tunewatch("run").stdout
    assert re.search(r"torch +ok .* 4.00 KiB +0 B +65.5 kFLOP +1", output)
    assert "provider=absent: skipped: absent is not installed" in output
    assert re.search(r"cases.Erratic.*\n.*\n.*\nok +~", output)


@pytest.mark.outer
def test_values_that_json_cannot_carry_reach_build_as_they_are(project):
    source = """
    import torch, tunewatch

    class Typed(tunewatch.Benchmark):
        param_names = ["dtype", "shape"]
        params = [[torch.int8, torch.float64], [(2, 3)]]

        def build(self, dtype, shape):
            return tunewatch.Step(lambda: torch.empty(shape, dtype=dtype))
    """
    project.write("benchmarks/cases.py", source)
    assert [(each["params"], each["metrics"]["peak_memory"]) for each in project.results()] == [
        ({"dtype": "torch.int8", "shape": "(2, 3)"}, 6),
        ({"dtype": "torch.float64", "shape": "(2, 3)"}, 48),
    ]


@pytest.mark.outer
def test_the_option_beats_the_variable_and_that_the_setting(project):
    def sizes(*arguments):
        document = json.loads(project.tunewatch("list", "--json", "-b", "torch", *arguments).stdout)
        return [case["params"]["size"] for case in document["cases"]]

    project.write("benchmarks/cases.py", TIERED)
    assert sizes() == [32]
    project.configure({"tier": "full"})
    assert sizes() == [512, 1024]
    project.variables["TUNEWATCH_TIER"] = "smoke"
    assert sizes() == [32]
    assert sizes("--tier", "full") == [512, 1024]


@pytest.mark.outer
def test_a_command_starts_without_the_slow_libraries():
    code = "import sys, tunewatch.cli.commands, tunewatch.api.measuring; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "scipy.stats", "scipy.special", "pypi_simple"}.intersection(imported)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.outer
def test_a_configuration_saved_on_windows(project, encoding):
    project.write("benchmarks/cases.py", IDLE)
    file = project.folder / "asv.conf.json"
    file.write_bytes(f"// A comment\r\n{file.read_text()[:-1]},\r\n}}".encode(encoding))
    assert "cases.Idle: 1 case in the smoke tier" in project.tunewatch("list").stdout


@pytest.mark.outer
def test_doctor_says_what_will_not_run_and_how_noisy_it_is(project):
    project.write("benchmarks/cases.py", TIERED)
    output = project.tunewatch("doctor").stdout
    assert "cases.Product: 1 of 2 cases will run" in output
    assert "provider=absent: skipped: absent is not installed" in output
    assert re.search(r"time of unchanging work varies by \d+\.\d\d%", output)
    assert "No GPU is used" in output
    document = json.loads(project.tunewatch("doctor", "--json", "-b", "absent", code=3).stdout)
    assert [case["status"] for case in document["cases"]] == ["skipped"]
    assert document["variation"]["time"] > 0
    assert project.records() == []


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.00456, "s", "4.56 ms"),
        (0.09999, "s", "100 ms"),
        (0, "bytes", "0 B"),
        (0, "FLOP", "0 FLOP"),
        (194 * 2**20, "bytes", "194 MiB"),
        (3.324e12, "FLOP", "3.32 TFLOP"),
        (7241, "count", "7,241"),
        (2.5, "apples", "2.5 apples"),
    ],
)
def test_units(value, unit, text):
    assert human(value, unit) == text
