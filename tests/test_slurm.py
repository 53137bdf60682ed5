"""`--executor slurm`, against a real Slurm."""

import json
import os
import shutil
import signal
import time

import pytest
from cluster import one_node
from index import USES_LIBRARY, library
from projects import LIGHT, wait_for

pytestmark = pytest.mark.outer

CASES = (
    LIGHT
    + """
class Jobs(_Light):
    param_names = ["n"]
    params = [[0, 1, 2, 3]]

    def build(self, n):
        import os, pathlib
        from fastlib import BYTES

        home = pathlib.Path.home()
        with (home / "jobs").open("a") as jobs:
            print(n, os.environ["SLURM_JOB_ID"], file=jobs)
        while n == 2 and (home / "gate").exists():
            time.sleep(0.1)
        return tunewatch.Step(lambda: bytes(BYTES))
"""
)
SLURM = ["--executor", "slurm", "--json"]


@pytest.fixture(scope="module")
def cluster():
    with one_node() as cluster:
        yield cluster


@pytest.fixture
def project(project, cluster):
    # The jobs share the node's cores, and one that is stuck would hold the other up.
    project.variables |= cluster.variables | {"TUNEWATCH_LOCKS": os.devnull}
    project.configure({"preload": [], "slurm": {"jobs": 2}, "track": ["fastlib"]})
    project.commit({"benchmarks/cases.py": CASES})
    return project


@pytest.fixture(autouse=True)
def _releases(index):
    index.install("fastlib", "1.0", library())
    index.release("fastlib", "1.1", library(size=30_000))


def seen(project):
    """Each case that has begun, with its job."""
    file = project.home / "jobs"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def stuck(project, cluster):
    """A run whose second job is done. The first has finished one case, and waits in the next."""
    (project.home / "gate").touch()
    with project.start("tunewatch", "run", *SLURM) as process:
        try:
            wait_for(lambda: len(seen(project)) == 4 and len(project.records()) == 3)
            process.job = dict(seen(project))["2"]
            wait_for(lambda: cluster.jobs() == [process.job])
            yield process
        finally:
            process.kill()


def test_run_and_sweep_are_spread_over_jobs(project):
    commits = [project.commit() for _ in range(2)]
    results = project.results("HEAD~2..HEAD", "--executor=slurm")
    assert [(each["commit"], each["params"]["n"]) for each in results] == [
        (commit, n) for commit in commits for n in range(4)
    ]
    assert len({job for _, job in seen(project)}) == 2
    assert project.asv_results(commits[1])["cases.Jobs.track_peak_memory"]["result"] == [10_000] * 4
    assert not list(project.folder.glob(".asv/slurm/*"))

    done = project.tunewatch("sweep", "fastlib", "1.0..", "-b", r"\(0\)", *SLURM)
    assert [each["ratio"] for each in json.loads(done.stdout)["steps"]] == [3]
    assert len({job for _, job in seen(project)}) == 4


def test_both_sides_of_a_comparison_are_timed_in_one_job(project, index):
    index.release("fastlib", "1.2", library(seconds=0.008))
    project.configure({"thresholds": {"time": 0.2}})
    project.commit({"benchmarks/cases.py": USES_LIBRARY})
    done = project.tunewatch("compare", "installed", "fastlib==1.2", *SLURM, code=1)
    (change,) = (each for each in json.loads(done.stdout)["changes"] if each["metric"] == "time")
    assert change["verdict"] == "regressed" and change["pairs"] >= 3
    assert (
        len({line.split(":")[0] for line in done.stderr.splitlines() if line.startswith("job ")})
        == 1
    )


def test_a_night(project):
    night = json.loads(project.tunewatch("nightly", *SLURM, code=1).stdout)
    assert night["advice"][-1]["decision"] == "hold"
    assert [each["ratio"] for each in night["changes"]] == [3] * 4
    assert [each["first_bad"] for each in night["causes"]] == ["1.1"]
    assert (project.folder / "html/index.html").exists()


@pytest.fixture(params=["long before the requeue", "during the requeue"])
def signals(request, project, tmp_path):
    """Slurm pre-empts with TERM and USR2, and either may be the first to reach the job.

    Each signal comes with the seconds until the next.
    """
    if request.param == "long before the requeue":
        return {"TERM": 6, "USR2": 0}
    scontrol = tmp_path / "late/scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text(
        '#!/bin/sh\n[ "$1" = requeue ] && scancel --signal=TERM "$2" && sleep 1\n'
        f'exec {shutil.which("scontrol")} "$@"\n'
    )
    scontrol.chmod(0o755)
    project.variables["PATH"] = f"{scontrol.parent}:{os.environ['PATH']}"
    return {"USR2": 0}


def test_a_preempted_job_goes_on_from_its_last_record(project, cluster, signals, stuck):
    for number, pause in signals.items():
        cluster.ask("scancel", f"--signal={number}", stuck.job)
        time.sleep(pause)
    wait_for(lambda: stuck.job in cluster.jobs("--states=PENDING"))
    (project.home / "gate").unlink()
    # Slurm would let it wait for two minutes, and kills it if it starts in the second it ended in.
    wait_for(lambda: stuck.job not in cluster.jobs("--states=COMPLETING"))
    time.sleep(1)
    cluster.ask("scontrol", "update", f"JobId={stuck.job}", "StartTime=now")
    out, err = stuck.communicate(timeout=300)
    assert stuck.returncode == 0 and "Going on from an unfinished run" in err
    assert [each["status"] for each in json.loads(out)["results"]] == ["ok"] * 4
    assert sorted(n for n, _ in seen(project)) == list("01223") and len(project.records()) == 4


def test_a_lost_job_is_reported_and_the_rest_is_kept(project, cluster, stuck):
    cluster.ask("scancel", "--signal=KILL", stuck.job)
    out, err = stuck.communicate(timeout=300)
    assert stuck.returncode == 3 and f"job {stuck.job} was lost" in err
    assert [each["params"]["n"] for each in json.loads(out)["results"]] == [1, 3]
    assert len(project.records()) == 3 and list(project.folder.glob(".asv/slurm/*/*.err"))
    assert not list(project.folder.glob(".asv/slurm/*/*.pkl"))


def test_ctrl_c_cancels_the_jobs(project, cluster, stuck):
    os.kill(stuck.pid, signal.SIGINT)
    err = stuck.communicate(timeout=60)[1]
    assert stuck.returncode and "Cancelled job" in err and "Traceback" not in err
    wait_for(lambda: not cluster.jobs())
    assert [each.outcome.status for each in project.records()] == ["ok"] * 3


@pytest.mark.parametrize(
    ("slurm", "said"),
    [
        ({"partition": "nowhere"}, "invalid partition"),
        ({"gpus": 1}, "Slurm refuses the job"),
        ({"partition": "a\n#SBATCH --wrap=x"}, "must be a name"),
        ({"minuts": 5}, "did you mean 'minutes'"),
    ],
)
def test_bad_settings(project, slurm, said):
    project.configure({"preload": [], "executor": "slurm", "slurm": slurm})
    assert said in project.tunewatch("run", code=2).stderr
