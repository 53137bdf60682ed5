"""The real asv, on a repository with a planted increase."""

import json
import math
import os
import re
import socket
import time
import urllib.request

import pytest
from projects import IDLE, LIGHT, Project, packaged

import tunewatch

pytestmark = pytest.mark.outer

BENCHMARKS = """
import time
from tunewatch import Benchmark, Step

class Buffer(Benchmark):
    def build(self):
        import torch
        from demo.kernel import DELAY, FLOATS

        def run():
            time.sleep(DELAY)
            return torch.ones(FLOATS)

        return Step(run)

class Plain:
    params = [1, 2]

    def setup(self, n):
        import demo
        self.size = demo.SIZE

    def track_size(self, n):
        return self.size * n
"""
SMALL, LARGE = "FLOATS, DELAY = 1000, 0.005", "FLOATS, DELAY = 3000, 0.05"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Commit 1 lacks the kernel, and commit 4 makes it three times as hungry."""
    project = Project(tmp_path_factory.mktemp("planted"))
    project.write("benchmarks/cases.py", BENCHMARKS)
    project.commits = [
        project.commit(),
        project.commit({"pyproject.toml": packaged(), "src/demo/__init__.py": "SIZE = 5"}),
        project.commit({"src/demo/kernel.py": SMALL}),
        project.commit({"src/demo/kernel.py": f"# Only a comment.\n{SMALL}"}),
        project.commit({"src/demo/kernel.py": LARGE}),
        project.commit(),
        project.commit(),
    ]
    project.output = project.asv("run", "HEAD~6..HEAD")
    project.first_records = project.records()
    return project


def series(project, method):
    return [project.asv_results(commit)[method]["result"][0] for commit in project.commits[2:]]


def test_each_commit_has_time_peakmem_and_track_values(planted):
    assert series(planted, "cases.Buffer.track_peak_memory") == [4000, 4000, 12000, 12000, 12000]
    times = series(planted, "cases.Buffer.time_step")
    assert 0.005 <= max(times[:2]) < 0.05 <= min(times[2:])
    assert times == series(planted, "cases.Buffer.track_time")
    assert min(series(planted, "cases.Buffer.peakmem_host")) > 50e6
    assert all(map(math.isnan, series(planted, "cases.Buffer.track_device_time")))
    assert planted.asv_results(planted.commits[2])["cases.Plain.track_size"]["result"] == [5, 10]


def test_each_case_is_measured_once_a_commit_and_recorded(planted):
    records = [each for each in planted.first_records if each.case.benchmark == "cases.Buffer"]
    assert sorted(each.source.commit for each in records) == sorted(planted.commits[1:])
    newest = records[0].outcome
    assert newest.metrics["time"].value == series(planted, "cases.Buffer.time_step")[-1]
    assert newest.versions["torch"].startswith("2.")
    assert "peft" not in newest.versions
    plain = [each for each in planted.first_records if each.case.benchmark == "cases.Plain"]
    assert {each.outcome.metrics["track_size"].value for each in plain} == {5, 10}


def test_a_commit_without_the_subject_is_skipped_with_the_reason(planted):
    (record,) = [each for each in planted.first_records if each.outcome.status != "ok"]
    assert record.source.commit == planted.commits[1]
    assert (record.outcome.status, record.outcome.reason) == (
        "skipped",
        "this commit lacks demo.kernel",
    )
    assert "this commit lacks demo.kernel" in planted.output.stderr


def test_there_is_progress_no_prompt_and_no_litter(planted):
    assert re.search(r"\[2/6\] cases.Buffer \.\.\. ok.*about \d+ s left", planted.output.stderr)
    assert not (planted.home / ".asv-machine.json").exists()
    assert planted.git("status", "--porcelain") == ""


def test_publish_puts_the_regression_at_its_commit_and_preview_serves_it(planted):
    planted.asv("publish")
    site = planted.folder / "html/asv"
    hashes = json.loads((site / "index.json").read_text())["revision_to_hash"]
    found = {
        row[0]: [hashes[str(step[1])] for step in row[6]]
        for row in json.loads((site / "regressions.json").read_text())["regressions"]
    }
    assert found["cases.Buffer.track_peak_memory"] == [planted.commits[4]]
    assert not {"cases.Buffer.peakmem_host", "cases.Buffer.track_first_call_time"} & set(found)
    assert planted.git("status", "--porcelain") == ""

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = ""
    with planted.start("asv", "preview", "--port", str(port)) as server:
        try:
            for _ in range(300):
                try:
                    page = direct.open(f"http://127.0.0.1:{port}/index.json").read().decode()
                    break
                except OSError:
                    time.sleep(0.1)
        finally:
            server.kill()
    assert "cases.Buffer.track_peak_memory" in page


def test_compare_marks_the_increase_but_not_single_readings(planted):
    table = planted.asv("compare", planted.commits[3], planted.commits[4]).stdout
    marks = {row[1].strip(): row[0].strip() for row in re.findall(r"\|(.*?)\|.*\|(.*)\|", table)}
    assert marks["cases.Buffer.track_peak_memory"] == marks["cases.Buffer.time_step"] == "+"
    assert marks["cases.Buffer.track_first_call_time"] == marks["cases.Buffer.track_flops"] == ""


def test_find_names_the_commit_and_steps_over_a_skipped_one(planted):
    output = planted.asv("find", "HEAD~6..HEAD", "Buffer.track_peak_memory").stdout
    assert f"Greatest regression found: {planted.commits[4][:8]}" in output


def test_continuous_fails_on_the_increase_and_passes_a_comment(planted):
    output = planted.asv("continuous", planted.commits[3], planted.commits[4], code=1).stdout
    assert re.search(r"\| \+ .* 3(\.00)? +\| cases.Buffer.track_peak_memory", output)
    assert re.search(r"\| \+ .*\| cases.Buffer.time_step", output)
    output = planted.asv("continuous", planted.commits[2], planted.commits[3]).stdout
    assert "NOT SIGNIFICANTLY CHANGED" in output


def test_continuous_raises_no_alarm_for_a_slowdown_that_does_not_repeat(project):
    project.write(
        "benchmarks/cases.py",
        """
        import pathlib, time, tunewatch

        class Unlucky(tunewatch.Benchmark):
            def build(self):
                seen = pathlib.Path.home() / "seen"
                delay = 0.005 if seen.exists() else 0.05
                seen.touch()
                return tunewatch.Step(lambda: time.sleep(delay))
        """,
    )
    project.commit(), project.commit()
    arguments = ("continuous", "HEAD~1", "HEAD")
    assert "did not repeat" in project.asv(*arguments).stdout
    (stored,) = tunewatch.load_history(project=project.folder).comparisons
    (change,) = stored["changes"]
    assert (change["verdict"], change["pairs"]) == ("same", 0)
    assert "runs nothing that differs" in change["reason"]
    (project.home / "seen").unlink()
    project.configure({"confirm_rounds": 0})
    assert "PERFORMANCE DECREASED" in project.asv(*arguments, code=1).stdout


def test_continuous_raises_no_alarm_for_a_count_that_does_not_repeat(project):
    source = """
class Unlucky(_Light):
    def build(self):
        import pathlib
        seen = pathlib.Path.home() / "seen"
        size = 10_000 if seen.exists() else 50_000
        seen.touch()
        return tunewatch.Step(lambda: bytes(size))
"""
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": LIGHT + source}), project.commit()
    output = project.asv("continuous", "HEAD~1", "HEAD").stdout
    assert "The change of peak_memory did not repeat" in output


def test_hand_written_methods_give_the_same_results_under_both_commands(project):
    source = """
    import os, time

    class Cached:
        params, repeat, warmup_time = [1, 2], 3, 0.001

        def setup_cache(self):
            return 21

        def time_it(self, cache, n):
            time.sleep(0.001 * n)

        def track_it(self, cache, n):
            return cache * n * (os.environ["ASV_PROJECT"] == "demo")

    class Spoilt:
        def setup_cache(self):
            raise OSError("no data")

        def track_it(self, cache):
            return 1
    """
    project.configure({"preload": []})
    commits = project.commit({"benchmarks/cases.py": source}), project.commit()
    project.asv("run", "HEAD~1^!", code=2)
    (spoilt,) = (each for each in project.results("HEAD", code=1) if each["status"] != "ok")
    assert spoilt["benchmark"] == "cases.Spoilt" and spoilt["reason"].endswith("OSError: no data")
    for commit in commits:
        results = project.asv_results(commit)
        assert results["cases.Cached.track_it"]["result"] == [21, 42]
        assert results["cases.Spoilt.track_it"]["result"] is None
        # There are two rounds of three samples.
        assert results["cases.Cached.time_it"]["stats_repeat"] == [6, 6]
        assert 0.002 < results["cases.Cached.time_it"]["result"][1] < 0.1


def test_both_commands_name_a_result_file_alike(project):
    matrix = {"req": {"pip+setuptools": [""], "numpy": [""]}, "env": {"MODE": ["fast"]}}
    project.configure({"preload": []}, matrix=matrix)
    source = "def track_it():\n    return 1"
    commit = project.commit({"benchmarks/cases.py": source, "pyproject.toml": packaged()})
    project.asv("run")
    (file,) = project.folder.glob(f".asv/results/*/{commit[:8]}-*.json")
    labels = json.loads(file.read_text()) | {"results": None, "durations": None}
    file.unlink()
    project.results("HEAD")
    assert json.loads(file.read_text()) | {"results": None, "durations": None} == labels


def test_asv_options_reach_the_measurement(project):
    commit = project.commit({"benchmarks/cases.py": IDLE})
    project.asv("run", "--dry-run", "--quick")
    assert project.records() == []
    project.asv("run", "-a", "repeat=7", "-a", "rounds=2", "--record-samples", "--cpu-affinity=0")
    assert [len(each.outcome.metrics["time"].samples) for each in project.records()] == [7, 7]
    assert len(project.asv_results(commit)["cases.Idle.time_step"]["samples"][0]) == 14
    assert project.records()[0].machine.threads == 1


def test_asv_check_accepts_the_inherited_methods(planted):
    assert "No problems found" in planted.asv("check").stdout


def test_asv_profile_sees_the_step_of_the_commit_that_it_is_given(project):
    project.write("benchmarks/cases.py", IDLE.replace("None", "__import__('own').work()"))
    for name in ("earlier_work", "later_work"):
        project.commit({"own.py": f"def {name}(): pass\nwork = {name}"})
    shown = project.asv("profile", "cases.Idle.time_step", "HEAD~1").stdout
    assert "cases.py" in shown and "earlier_work" in shown


def test_the_running_environment_is_recorded_too(project):
    commit = project.commit({"benchmarks/cases.py": IDLE})
    project.asv("run", "--python=same", "--quick")
    assert [(each.source.commit, each.outcome.status) for each in project.records()] == [
        (commit, "ok")
    ]


def test_classes_work_under_stock_asv_without_the_plugin(project):
    source = """
    import time, tunewatch

    class ColdStart(tunewatch.Benchmark):
        def build(self):
            import torch
            delays = [0.5]

            def run():
                time.sleep(delays.pop() if delays else 0.002)
                return torch.ones(9)

            return tunewatch.Step(run)
    """
    project.configure(plugins=[], environment_type="existing")
    commit = project.commit({"benchmarks/cases.py": source})
    project.variables["ASV_PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    project.asv("machine", "--yes")
    project.asv("run", "--set-commit-hash", commit, "-b", "time_step|peak_memory")
    results = project.asv_results(commit)
    assert 0.002 <= results["cases.ColdStart.time_step"]["result"][0] < 0.1
    assert results["cases.ColdStart.track_peak_memory"]["result"] == [36]


@pytest.mark.parametrize("commits", [["HEAD"], []], ids=["commit", "clean working tree"])
def test_tunewatch_run_also_feeds_asv(project, commits):
    commit = project.commit({"benchmarks/cases.py": IDLE})
    (result,) = project.results(*commits)
    shown = project.asv_results(commit)["cases.Idle.time_step"]["result"]
    assert shown == [result["metrics"]["time"]]
    project.asv("publish")
    assert list(project.folder.glob("html/asv/graphs/**/cases.Idle.time_step.json"))
