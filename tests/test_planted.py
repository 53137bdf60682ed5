"""Changes planted in a small package, with real processes: none may pass for "same"."""

import json
from collections import deque

import planted_package
import pytest
from planted_package import FAULTS, HARMLESS, HIDDEN
from projects import Project
from scratch import Scratch

from tunewatch.analysis.footprints import first_difference
from tunewatch.runners.counting import counting_task, counts_of
from tunewatch.runners.lanes import run_in_lanes
from tunewatch.runners.project import open_project
from tunewatch.runners.run import Options
from tunewatch.stacks.contents import first_differing_file
from tunewatch.stacks.sides import Side
from tunewatch.suite.config import find_config

pytestmark = pytest.mark.outer


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("planted"))
    for is_new in (False, True):
        planted_package.write_side(project.folder, is_new)
        project.commit()
    return project


@pytest.fixture(scope="module")
def compared(planted):
    names = "|".join([*FAULTS, *HARMLESS])
    options = ["-b", f"'({names})'", "--threshold", "25%", "--json"]
    done = planted.tunewatch("compare", "commit=HEAD~1", "commit=HEAD", *options, code=1)
    found = json.loads(done.stdout)
    rows = {(row["params"]["change"], row["metric"]): row for row in found["changes"]}
    return rows, {case["params"]["change"]: case for case in found["cases"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_an_alarm(compared, fault):
    rows, cases = compared
    metric = FAULTS[fault][0]
    expected = {"numerics": "changed", "peak_memory": "broken"}.get(metric, "regressed")
    assert rows[fault, metric]["verdict"] == expected
    assert cases[fault]["conclusion"] == ("changed" if metric == "numerics" else "worse")


@pytest.mark.parametrize("change", HARMLESS)
def test_a_change_that_a_case_does_not_run_leaves_it_the_same(compared, change):
    _, cases = compared
    assert (cases[change]["conclusion"], cases[change]["packages"]) == (
        "same",
        ["fastlib", "torch"],
    )


def test_a_method_that_differs_is_timed_though_it_did_not_run(compared):
    rows, cases = compared
    row = rows["idle_method", "time"]
    assert row["pairs"] >= 3 and f"{row['calls']:,} timed calls" in cases["idle_method"]["reason"]


def differences(project, patterns):
    with project.entered(), open_project(find_config(project.folder), Options()) as opened:
        entries, found = opened.select(patterns).entries, {}
        targets = opened.prepare_pair(Side(commit="HEAD~1"), Side(commit="HEAD"))
        tasks = deque(counting_task(targets, entry) for entry in entries)
        for task, sides in run_in_lanes([targets], tasks):
            counts = counts_of(sides)
            assert [count.outcome.status for count in counts] == ["ok", "ok"], counts
            old, new = (count.survey.footprint for count in counts)
            found[task.entry.case.params["change"]] = first_difference(
                old, new, first_differing_file
            )
    return found


def test_the_footprints_name_each_hidden_change_and_no_harmless_one(planted):
    found = differences(planted, [f"'{name}'" for name in HIDDEN | HARMLESS])
    unnamed = {
        name: found[name] for name, (cause, _) in HIDDEN.items() if cause not in str(found[name])
    }
    assert unnamed == {}
    assert {name for name in HARMLESS if found[name]} == {"idle_method"}


def test_they_show_what_a_preloaded_module_did_before_the_fork(planted):
    names = ["patch_on_import", "switch_on_import", "variable_on_import", "binary"]
    planted.configure({"preload": ["torch", *(f"fastlib.{name}" for name in names)]})
    try:
        found = differences(planted, ["'comment'"])
    finally:
        planted.configure()
    assert "differs" in found["comment"]


@pytest.mark.gpu
def test_a_leak_and_a_changed_kernel_are_caught_on_a_gpu(tmp_path):
    project = Project(tmp_path, device="cuda")
    for is_new in (False, True):
        planted_package.write_side(project.folder, is_new)
        project.commit()
    options = ["-b", "'(leaked_tensors|triton_kernel|unused_function)'", "--json"]
    done = project.tunewatch("compare", "commit=HEAD~1", "commit=HEAD", *options, code=1)
    changes = json.loads(done.stdout)["changes"]
    rows = {(row["params"]["change"], row["metric"]): row for row in changes}
    assert rows["leaked_tensors", "memory_growth"]["verdict"] == "regressed"
    assert rows["triton_kernel", "device_time"]["pairs"] > 0
    assert rows["unused_function", "time"]["pairs"] == 0


def test_a_check_does_not_pass_over_a_crash_of_tunewatch(tmp_path):
    (tmp_path / "ending.py").write_text("import sys; print('{}'); sys.exit(int(sys.argv[1]))")
    assert Scratch(tmp_path).execute("ending", "1", check=False) == "{}\n"
    with pytest.raises(SystemExit, match="ending 4 failed"):
        Scratch(tmp_path).execute("ending", "4", check=False)
