"""A user's script on a GPU."""

import pytest
from guarded import WAYS, snapshot
from projects import Project
from training import compare, loop, plant, run

pytestmark = pytest.mark.gpu

MIB = 2**20
ON_GPU = "torch.set_default_device('cuda'); model.cuda()\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, device="cuda")


def test_the_watcher_adds_nothing_to_memory_or_gpu_time(project):
    work = "kept = [*globals().get('kept', []), torch.ones(2**18)]; torch.empty(2**22)"
    plant(project, loop(ON_GPU + "optimizers = [torch.optim.SGD(model.parameters())]", work))
    metrics = run(project, "train.py")["metrics"]
    assert metrics["peak_memory"] == pytest.approx(17 * MIB, rel=0.01)
    assert metrics["memory_growth"] == pytest.approx(MIB, rel=0.05)
    assert metrics["flops"] == 3 * 2 * 32 * (16 * 64 + 64 * 32)
    assert 0 < metrics["device_time"] < metrics["time"] and 20 < metrics["launches"] < 60


def test_a_compiled_model_with_fused_and_8_bit_optimizers(project):
    several = """
import bitsandbytes
optimizers = [
    torch.optim.AdamW([*model[0].parameters(), *model[3].parameters()], fused=True),
    bitsandbytes.optim.AdamW8bit(model[1].parameters(), min_8bit_size=1),
]
model = torch.compile(model, fullgraph=True)
"""
    plant(project, loop(ON_GPU + several), scale=1.02)
    rows = compare(project, "train.py", code=1)
    assert "the gradients are 1.02 times as large" in rows["numerics"]["reason"]
    assert rows["flops"]["verdict"] == "same" and rows["device_time"]["pairs"]


def test_a_script_ends_although_nothing_is_launched_after_the_profiler(project):
    plant(project, loop(ON_GPU), {"steps": 8})
    result = run(project, "train.py")
    assert result["covered"]["end"] and result["metrics"]["launches"]


# A profile that starts while CUPTI is still leaving the last one may see no kernel, as at step 21.
OWN_PROFILER = """
if step in (20, 21, 30):
    with torch.profiler.profile() as recording:
        torch.ones(8).sum().item()
    kernels = [each for each in recording.events() if each.device_type.name == "CUDA"]
    assert kernels or step == 21
"""


def test_a_script_can_use_the_profiler_after_the_watched_steps(project):
    plant(project, loop(ON_GPU, OWN_PROFILER))
    result = run(project, "train.py")
    assert result["covered"]["end"] and result["metrics"]["launches"]


PAGED = """
import bitsandbytes
ballast = nn.Parameter(torch.ones(2**22))
model.register_forward_hook(lambda _, __, output: output + ballast.mean())
optimizers = [getattr(bitsandbytes.optim, CHOICES["kind"])([*model.parameters(), ballast])]
"""


def test_paged_state_counts_as_memory(project):
    totals = []
    for kind in ("AdamW32bit", "PagedAdamW32bit"):
        plant(project, loop(ON_GPU + PAGED), {"kind": kind})
        totals.append(run(project, "train.py")["metrics"]["total_memory"])
    assert totals[0] > 4 * 16 * MIB and totals[1] == pytest.approx(totals[0], abs=MIB)


SAVING = """
import pathlib
torch.distributed.init_process_group(CHOICES["backend"])
model = nn.parallel.DistributedDataParallel(model)
torch.save(model.state_dict(), "out/model.bin")
assert pathlib.Path("out/model.bin").read_bytes() != b"trained for a week"
"""


# NCCL takes only one rank for each card.
@pytest.mark.parametrize(("backend", "ranks"), [("nccl", "1"), ("gloo", "2")])
@pytest.mark.parametrize("way", WAYS[:2], indirect=True)
def test_ranks_train_on_the_gpu_under_each_guard(project, way, backend, ranks):
    project.write("out/model.bin", "trained for a week")
    plant(project, loop(ON_GPU + SAVING), {"backend": backend})
    before = snapshot(project.folder)
    result = run(project, "torchrun", "--standalone", "--nproc-per-node", ranks, "train.py")
    assert result["metrics"]["device_time"] > 0 and not result["blocked"]
    assert snapshot(project.folder) == before
