"""Whatever a case does costs that case alone, and keeps its reason."""

import math
import os
import signal

import pytest
from projects import IDLE, Project, is_running, knowing_server, wait_for

pytestmark = pytest.mark.outer

CASES = """
import ctypes, os, sys, time
import tunewatch

class Trouble(tunewatch.Benchmark):
    timeout = 8
    param_names = ["kind"]
    params = [{kinds}]

    def setup(self, kind):
        if kind == "skip in setup":
            raise NotImplementedError("not today")
        super().setup(kind)

    def build(self, kind):
        import torch

        if kind == "skip":
            raise tunewatch.Skip("needs [bold]a\\x1b TPU")
        if kind == "asv skip":
            raise NotImplementedError
        if kind == "not installed":
            import no_such_package
        if kind == "old interface":
            from torch import no_such_name
        if kind == "no step":
            return None
        assert kind != "asserts"
        x = torch.ones(4)
        runs = {{
            "raises": lambda: 1 / 0,
            "no kernel": lambda: torch.fft.fft(x.bfloat16()),
            "crashes": lambda: ctypes.string_at(0),
            "exits": lambda: os._exit(0),
            "hangs": lambda: time.sleep(1000),
            "hungry": lambda: torch.empty(1 << 60, dtype=torch.uint8),
            "wrong": lambda: x * 2,
            "infinite": lambda: x / 0,
            "chatty": lambda: print("not JSON") or x,
        }}
        return tunewatch.Step(runs[kind], reference=lambda: x)

def track_infinite():
    return float("inf")
"""
EXPECTED = {
    "skip": ("skipped", "TPU"),
    "asv skip": ("skipped", "skips this case"),
    "skip in setup": ("skipped", "not today"),
    "not installed": ("skipped", "no_such_package is not installed"),
    "old interface": ("incompatible", "no_such_name"),
    "no step": ("failed", "must return a tunewatch.Step"),
    "asserts": ("failed", 'cases.py: assert kind != "asserts"'),
    "raises": ("failed", "ZeroDivisionError"),
    "no kernel": ("failed", "BFloat16"),
    "crashes": ("failed", "Segmentation fault"),
    "exits": ("failed", "exited early"),
    "hangs": ("timeout", "8 s"),
    "hungry": ("out_of_memory", "allocate"),
    "wrong": ("wrong", "off by 1"),
    "infinite": ("wrong", "not finite"),
    "chatty": ("ok", ""),
}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("troubled"))
    project.head = project.commit({"benchmarks/cases.py": CASES.format(kinds=list(EXPECTED))})
    project.found = project.results("HEAD", code=1)
    return project


@pytest.mark.parametrize("kind", EXPECTED)
def test_status_and_reason(troubled, kind):
    (result,) = [each for each in troubled.found if each["params"] == {"kind": kind}]
    status, reason = EXPECTED[kind]
    assert result["status"] == status
    assert reason in (result["reason"] or "")


def test_asv_gets_no_infinity_and_no_speed_of_a_wrong_kernel(troubled):
    results = troubled.asv_results(troubled.head)
    times = dict(zip(EXPECTED, results["cases.Trouble.time_step"]["result"], strict=True))
    errors = dict(zip(EXPECTED, results["cases.Trouble.track_error"]["result"], strict=True))
    assert math.isnan(times["skip"])
    assert (times["wrong"], errors["wrong"], errors["infinite"]) == (None, 1, None)
    assert results["cases.track_infinite"]["result"] is None


def test_reasons_stay_text_in_the_terminal(troubled):
    done = troubled.tunewatch("run", "-b", "'skip'", code=3)
    assert "needs [bold]a\\x1b TPU" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "preloaded",
    ["import torch; torch.ones(2000, 2000).sin().sum()", "import os; os.abort()"],
    ids=["parallel operation", "crash"],
)
def test_no_preloaded_module_takes_the_cases_down(project, preloaded):
    project.configure({"preload": ["risky"]}, default_benchmark_timeout=60)
    project.write("risky.py", preloaded)
    parallel = "__import__('torch').ones(2000, 2000).sin().sum()"
    project.write("benchmarks/cases.py", IDLE.replace("None", parallel))
    assert [each["status"] for each in project.results()] == ["ok"]


@pytest.mark.parametrize(
    ("number", "preloads"),
    [(signal.SIGKILL, []), (signal.SIGKILL, ["csv"]), (signal.SIGINT, ["csv"])],
)
def test_a_stopped_run_keeps_what_it_finished_and_leaves_no_process(project, number, preloads):
    stuck = knowing_server("""
class Stuck(tunewatch.Benchmark):
    def build(self):
        import os, pathlib, subprocess
        sleeper = subprocess.Popen(["sleep", "1000"])
        (pathlib.Path.home() / "pids").write_text(f"{SERVER} {os.getpid()} {sleeper.pid}")
        sleeper.wait()
""")
    project.commit({"benchmarks/cases.py": f"{IDLE}{stuck}    preloads = {preloads}\n"})
    pids = project.home / "pids"
    with project.start("asv", "run") as process:
        try:
            wait_for(lambda: pids.exists() and pids.read_text())
            os.kill(process.pid, number)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))
    assert [each.case.benchmark for each in project.records()] == ["cases.Idle"]
