"""`tunewatch compare`, with real pairs of processes."""

import itertools
import json
import re
import time
from pathlib import Path

import pytest
from index import USES_LIBRARY_LIGHTLY, library
from projects import Project, knowing_server, packaged

pytestmark = pytest.mark.outer

SUITE = knowing_server("""
import fcntl, os, time, tunewatch

class Work(tunewatch.Benchmark):
    param_names = ["kind"]
    params = [["slower", "equal", "hungrier", "breaks", "flaky", "large", "dies", "old_dies"]]

    def build(self, kind):
        import torch
        from own import NEW

        scratch = os.environ["SCRATCH"]
        with open(f"{scratch}/{kind}.builds", "a+") as builds:
            fcntl.flock(builds, fcntl.LOCK_EX)
            earlier = builds.seek(0, os.SEEK_END)
            builds.write(".")
        if kind == "breaks" and NEW:
            raise RuntimeError("<b>no</b> | more")
        # The first four builds are counted and measured, and the later ones take turns.
        if earlier > 3 and {"dies": NEW, "old_dies": not NEW}.get(kind):
            os.abort()
        if kind == "large":
            # Stands for a GPU's memory, of which there is enough for one.
            self.held = open(f"{scratch}/memory", "w")
            try:
                fcntl.flock(self.held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                raise MemoryError from None
        size = 20_000 if {"hungrier": NEW, "flaky": earlier == 1}.get(kind) else 10_000
        seconds = 0.012 if kind in ("slower", "large", "dies", "old_dies") and NEW else 0.006
        log = open(f"{scratch}/{kind}.calls", "a", buffering=1)
        server = SERVER

        def run():
            time.sleep(seconds)
            return torch.zeros(size, dtype=torch.uint8)

        def reset():
            print(NEW, os.getpid(), server, file=log)
            with open(f"{scratch}/{kind}.folders", "a") as folders:
                print(os.getpid(), os.getcwd(), file=folders)

        timings = (lambda: {"planned": seconds}) if kind == "slower" else None
        return tunewatch.Step(run, reset, timings=timings, writes_files=kind != "slower")
""")


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compare"))
    scratch = project.home
    project.variables["SCRATCH"] = str(scratch)
    project.commit({"benchmarks/cases.py": SUITE, "own.py": "NEW = 0"})
    project.write("own.py", "NEW = 1")
    options = ["--json", "--threshold", "20%", "--output", "verdict.md"]
    done = project.tunewatch("compare", "commit=HEAD", "installed", *options, code=1)
    rows = {
        (each["params"]["kind"], each["metric"]): each
        for each in json.loads(done.stdout)["changes"]
    }
    return project, scratch, rows


@pytest.mark.parametrize(("kind", "calls"), [("slower", 1), ("equal", 0), ("hungrier", 0)])
def test_only_the_first_call_of_a_step_that_writes_no_file_shares_a_folder(compared, kind, calls):
    project, scratch, _ = compared
    lines = [line.split(" ", 1) for line in (scratch / f"{kind}.folders").read_text().splitlines()]
    assert len(lines) > 20
    for process in {process for process, _ in lines}:
        shared = [Path(folder) == project.folder for each, folder in lines if each == process]
        assert shared[:calls] == [True] * calls and not any(shared[calls:])


def test_every_case_and_metric_has_a_verdict(compared):
    _, _, rows = compared
    metrics = [
        "time",
        "first_call_time",
        "peak_memory",
        "total_memory",
        "saved_memory",
        "flops",
        "launches",
        "host_memory",
        "memory_growth",
    ]
    # The case that breaks has no numerics, and one case has a timing of its own.
    assert len(rows) == 8 * len(metrics) + 7 + 1
    assert {metric for _, metric in rows} == {*metrics, "numerics", "planned"}
    unusual = {
        key: row["verdict"]
        for key, row in rows.items()
        if row["verdict"] != "same" and key[1] != "first_call_time"
    }
    assert unusual == {
        ("slower", "time"): "regressed",
        ("slower", "planned"): "regressed",
        ("large", "time"): "regressed",
        ("hungrier", "peak_memory"): "regressed",
        ("hungrier", "total_memory"): "regressed",
        ("flaky", "peak_memory"): "inconclusive",
        ("flaky", "total_memory"): "inconclusive",
        ("dies", "time"): "broken",
        ("old_dies", "time"): "inconclusive",
        **{("breaks", metric): "broken" for metric in metrics if metric != "first_call_time"},
    }
    # Pairs stop once the verdict is sure, so the clock's interval is as wide as the host is noisy.
    slower, planned = rows["slower", "time"], rows["slower", "planned"]
    assert 1.5 < slower["ratio"] < 2.2
    assert 1 < slower["interval"][0] <= slower["ratio"] <= slower["interval"][1]
    # The planned sleep goes through the same pairs, and has no noise.
    assert [planned[key] for key in ("old", "new", "ratio")] == pytest.approx([0.006, 0.012, 2])
    assert planned["pairs"] >= 3 and planned["interval"] == pytest.approx([2, 2])
    assert rows["hungrier", "peak_memory"]["interval"] == [2.0, 2.0]
    assert rows["flaky", "peak_memory"]["reason"] == "it did not repeat"
    assert "crashed" in rows["dies", "time"]["reason"]


def calls(scratch, kind):
    return [line.split() for line in (scratch / f"{kind}.calls").read_text().splitlines()]


def test_the_sides_take_turns_in_random_order_in_fresh_processes(compared):
    _, scratch, rows = compared
    made = calls(scratch, "slower")
    runs = [len(list(group)) for _, group in itertools.groupby(made, key=lambda call: call[0])]
    # A side goes twice in a row when the order flips between two turns.
    assert min(runs.count(1), runs.count(2)) > 10
    # Each side has one process for its counts.
    assert len({call[1] for call in made}) == 2 + 2 * rows["slower", "time"]["pairs"]
    assert len({call[2] for call in made}) >= 6


def test_sides_that_do_not_fit_together_alternate_in_blocks(compared):
    _, scratch, rows = compared
    processes = [pid for pid, _ in itertools.groupby(call[1] for call in calls(scratch, "large"))]
    assert len(processes) == len(set(processes)) >= 2 * rows["large", "time"]["pairs"]


def test_markdown_and_the_journal(compared):
    project, _, rows = compared
    text = (project.folder / "verdict.md").read_text()
    assert text.startswith(
        "### commit=HEAD → installed: 5 worse, 2 unknown, 1 same of 8 cases; it fails on"
    )
    assert re.search(r"By metric: 2 cases broken, 5 regressed, \d+ same, 3 inconclusive", text)
    assert "| hungrier | peak_memory | regressed | 9.77 KiB | 19.5 KiB | 2x | exact |" in text
    assert r"RuntimeError: \<b\>no\</b\> \| more" in text
    (stored,) = project.folder.glob("history/journal/comparisons/*.json")
    assert json.loads(stored.read_text())["changes"] == list(rows.values())


def test_nothing_to_compare_is_exit_code_3(compared):
    project, _, _ = compared
    output = project.tunewatch("compare", "installed", "installed", "-b", "'breaks'", code=3).stdout
    assert output.startswith("unknown: ") and "0 cases, on" in output
    assert "failed on both sides" in output


def test_no_frozen_process_outlives_a_killed_comparison(compared):
    project, scratch, _ = compared
    known = len({call[1] for call in calls(scratch, "slower")})
    with project.start(
        "tunewatch", "compare", "commit=HEAD", "installed", "-b", "slower"
    ) as process:
        while (
            len(pids := {call[1] for call in calls(scratch, "slower") if len(call) == 3})
            < known + 6
        ):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()

    def living():
        states = (Path(f"/proc/{pid}/stat") for pid in pids)
        return [each for each in states if each.exists() and ") Z " not in each.read_text()]

    deadline = time.monotonic() + 30
    while living() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert living() == []


def test_two_commits_with_their_own_build_command_do_not_share_an_install(project):
    project.configure(
        {"preload": []},
        build_command=[
            "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
        ],
    )
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY.replace("fastlib", "demo"))
    project.commit({"pyproject.toml": packaged(), "src/demo/__init__.py": library(size=10_000)})
    project.commit({"src/demo/__init__.py": library(size=20_000)})
    sides = ["commit=HEAD~1", "commit=HEAD", "--json"]
    changes = json.loads(project.tunewatch("compare", *sides, code=1).stdout)["changes"]
    assert {each["metric"]: each["ratio"] for each in changes}["peak_memory"] == 2


def test_a_remote_repository_is_fetched_once(project, tmp_path):
    (tmp_path / "other").mkdir()
    remote = Project(tmp_path / "other")
    for size in (10_000, 20_000):
        remote.commit({"own.py": library(size=size)})
    project.configure({"preload": []}, repo=remote.folder.as_uri(), dvcs="git")
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY.replace("fastlib", "own"))
    project.variables["GIT_TRACE"] = str(tmp_path / "git.log")
    done = project.tunewatch("compare", "commit=trunk~1", "commit=trunk", code=1)
    assert done.stdout.startswith("worse: ") and done.stdout.count(" regressed ") == 1
    assert (tmp_path / "git.log").read_text().count("git fetch origin") == 1


def test_threads_that_are_crowded_out_sleep(project):
    source = """
    import os, tunewatch

    class Threads(tunewatch.Benchmark):
        param_names = ["parallel"]
        params = [[True, False]]

        def build(self, parallel):
            import torch
            # Two threads on one core are as crowded as other work could make them.
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            x = torch.ones(1 << 20 if parallel else 16)
            return tunewatch.Step(x.tanh)
    """
    project.write("benchmarks/cases.py", source)
    project.configure({"max_pairs": 5, "thresholds": {"time": 0.5}})
    project.variables["OMP_NUM_THREADS"] = "2"
    options = ["--time-all", "--json", "--fail-on", "numerics"]
    done = project.tunewatch("compare", "installed", "installed", *options)
    changes = json.loads(done.stdout)["changes"]
    assert [each["crowded"] for each in changes if each["metric"] == "time"] == [True, False]
