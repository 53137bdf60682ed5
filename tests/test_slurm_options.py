"""What is asked of Slurm, with stand-ins for its programs, as the tests' cluster has no GPU."""

import os

import pytest

from tunewatch.core.errors import UsageError
from tunewatch.core.settings import Slurm
from tunewatch.tracking.cluster.slurm import gpus_to_ask_for, run_jobs

PROGRAMS = {
    "sinfo": r"printf 'cpu* (null)\nbig gpu:h100:8\nsmall gpu:l4:1\n'",
    "sbatch": '{ cat "$1"; env; } > "$0.seen"; exit 1',
    "srun": "exit 1",
}


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Return a function that gives the lines of the batch script, and of sbatch's environment."""
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit(settings):
        with pytest.raises(UsageError, match="refuses"):
            run_jobs([dict], settings, gpus_to_ask_for(settings, None), tmp_path / "jobs", print)
        return (tmp_path / "sbatch.seen").read_text().splitlines()

    return submit


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        (Slurm(), []),
        (Slurm(partition="big"), ["--gres=gpu:1"]),
        (Slurm(partition="big,small"), ["--gres=gpu:1"]),
        (Slurm(sbatch={"partition": "small"}), ["--gres=gpu:1"]),
        (Slurm(partition="big", sbatch={"gpus-per-node": 2}), ["--gpus-per-node=2"]),
        (Slurm(sbatch={"gres": "gpu:h100:1"}), ["--gres=gpu:h100:1"]),
        (Slurm(partition="big", sbatch={"gres": "nvme:1"}), ["--gres=gpu:1,nvme:1"]),
    ],
)
def test_gpus_are_asked_for_once_wherever_there_are_any(submitted, settings, asked):
    options = [line.split()[1] for line in submitted(settings) if line.startswith("#SBATCH")]
    assert [option for option in options if option.startswith(("--gres", "--gpus"))] == asked
    assert gpus_to_ask_for(settings, None) == len(asked)


def test_a_job_inherits_nothing_of_the_job_that_submits_it(submitted, monkeypatch):
    own = {"SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "1", "SRUN_CPUS_PER_TASK": "64"}
    kept = {"SLURM_CONF": "/a/slurm.conf", "SBATCH_ACCOUNT": "ml"}
    for name, value in (own | kept).items():
        monkeypatch.setenv(name, value)
    passed = {line.partition("=")[0] for line in submitted(Slurm())}
    assert passed >= kept.keys() and passed.isdisjoint(own) and os.environ["SLURM_JOB_ID"] == "7"
