"""A GPU's neighbours and its peak. These need the card to themselves."""

import subprocess
import sys

import pytest
from projects import Project

from tunewatch.core.device import choose_device
from tunewatch.runners.neighbours import programs_on
from tunewatch.runners.project import open_project
from tunewatch.runners.run import Options
from tunewatch.suite.config import find_config
from tunewatch.tracking.executor import Executor

pytestmark = pytest.mark.gpu

PRODUCT = """
import tunewatch

class Product(tunewatch.Benchmark):
    param_names = ["size"]
    params = [[2048, 4096]]

    def build(self, size):
        import torch
        x = torch.randn(size, size, device=self.device, dtype=torch.bfloat16)
        return tunewatch.Step(lambda: x @ x)
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, device="cuda")
    project.commit({"benchmarks/cases.py": PRODUCT})
    return project


@pytest.fixture
def already_there():
    """pytest itself is on the card once an earlier test has used CUDA."""
    return programs_on(choose_device("cuda").gpu)


def test_another_program_on_the_card_is_noted(project, already_there):
    code = "import torch; x = torch.ones(1, device='cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        (result,) = project.results("-b", "2048")
        other.kill()
    assert result["gpu_shared_with"] == already_there + 1


def test_a_spare_device_measures_too_and_the_peak_is_above_the_case(project, already_there):
    """The one card stands in for a second, so the two take turns on it."""
    with open_project(find_config(project.folder), Options(device="cuda")) as opened:
        opened.run.spares = [opened.run.device]
        Executor(opened).measure(None, [])
    assert len(opened.run.records) == 2
    for record in opened.run.records:
        metrics = record.outcome.metrics
        rate = metrics["flops"].value / metrics["device_time"].value
        print(rate, record.peak_flops)
        assert 0.3 < rate / record.peak_flops["bf16"] < 1.1
        assert record.outcome.gpu_shared_with == already_there
