"""A comparison that its budget or a signal stops, with real processes."""

import json
import signal
from pathlib import Path

import pytest
from projects import LIGHT, packaged, wait_for

pytestmark = pytest.mark.outer

# The second case never ends while the file is there.
CASES = f"""{LIGHT}
class Work(_Light):
    param_names = ["kind"]
    params = [["quick", "stuck"]]

    def build(self, kind):
        import pathlib, time
        while kind == "stuck" and (pathlib.Path.home() / "stuck").exists():
            time.sleep(0.05)
        return tunewatch.Step(lambda: bytes(10_000))
"""
ENDLESS_BUILD = """
import os, subprocess
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open(os.environ["HOME"] + "/child", "w") as file:
    file.write(str(child.pid))
child.wait()
"""
SIDES = ("installed", "installed")


def conclusions(printed):
    return [case["conclusion"] for case in json.loads(printed)["cases"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_finished_verdicts_and_the_next_attempt_goes_on(project, number):
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": CASES})
    (project.home / "stuck").touch()
    with project.start("tunewatch", "compare", *SIDES, "--json") as process:
        next(line for line in process.stderr if "kind=quick): same" in line)
        process.send_signal(number)
        printed = process.communicate(timeout=60)[0]
    assert (process.returncode, conclusions(printed)) == (128 + number, ["same", "unknown"])
    (project.home / "stuck").unlink()
    done = project.call("tunewatch", "compare", *SIDES, "--json")
    assert "with 1 judged" in done.stderr and conclusions(done.stdout) == ["same", "same"]


def test_the_budget_ends_a_build_and_all_that_it_has_started(project):
    project.configure(
        {"preload": []}, build_command=["python {build_dir}/build.py"], uninstall_command=[]
    )
    project.commit({"benchmarks/cases.py": CASES, "pyproject.toml": packaged()})
    project.commit({"build.py": ENDLESS_BUILD})
    done = project.tunewatch("compare", "commit=HEAD", "installed", "--budget=5s", "--json", code=3)
    assert json.loads(done.stdout)["stopped"] == "the budget ran out"
    state = Path("/proc", (project.home / "child").read_text(), "stat")
    wait_for(lambda: not state.exists() or ") Z " in state.read_text())
