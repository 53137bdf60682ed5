"""A user's own training script, under the real commands."""

import json
import shutil

import pytest
from training import ROUGHLY, compare, loop, plant, run

import tunewatch

pytestmark = pytest.mark.outer

MIB = 2**20


def test_an_unseeded_script_in_a_bare_folder_is_identical_to_itself(project, tmp_path):
    folder = tmp_path / "bare"
    (folder / "mine").mkdir(parents=True)
    (folder / "choices.json").write_text("{}")
    unseeded = """
    import random, time, numpy
    torch.manual_seed(int(1e6 * (random.random() + numpy.random.default_rng().random())))
    time.sleep(0.5)
    """
    (folder / "mine/train.py").write_text(loop(unseeded, "import time; time.sleep(0.05)"))
    with project.entered():
        result = tunewatch.compare(
            "installed",
            "installed",
            command="python -m mine.train",
            project=folder,
            threshold="10000%",
        )
    rows = {row["metric"]: row for row in result.rows}
    assert result.exit_code == 0 and rows["numerics"]["benchmark"] == "mine.train"
    assert {"torch", "numpy"} <= {*result.to_json()["cases"][0]["packages"]}
    assert rows["numerics"].keys() >= rows["time"].keys()
    assert (rows["numerics"]["level"], len(rows["numerics"]["evidence"]["loss"]["new"])) == (
        "identical",
        8,
    )
    assert rows["time"]["old"] >= 0.05 and rows["time"]["pairs"] and rows["time"]["interval"]
    assert rows["startup_time"]["old"] > 0.5 and rows["host_memory"]["old"] > 100 * MIB
    covered = {"steps": 50, "planned_steps": 50, "evaluation": False, "save": False, "end": True}
    assert result.to_json()["cases"][0]["covered"] == covered
    # Both layers multiply once forwards and twice backwards.
    assert rows["flops"]["old"] == 3 * 2 * 32 * (16 * 64 + 64 * 32)
    assert sorted(path.name for path in folder.iterdir()) == ["choices.json", "history", "mine"]


def test_a_fault_behind_clipping_is_a_change_and_its_savings_are_no_gain(project, forked):
    hungry = """
    kept = [*globals().get("kept", []), torch.ones(CHOICES["leak"])]
    scratch = torch.ones(CHOICES["scratch"]).sum()
    for parameter in model[1].parameters():
        parameter.grad = None if step >= CHOICES["frozen"] else parameter.grad
    """
    script = loop(during=hungry).replace("    nn.utils.clip", "    clip = nn.utils.clip")
    plant(
        project,
        script,
        {"leak": 1, "scratch": 8 * MIB, "frozen": 99},
        leak=MIB,
        scratch=1,
        frozen=5,
    )
    rows = compare(project, "train.py", code=1)
    numerics = rows["numerics"]
    assert (numerics["verdict"], numerics["step"], numerics["what"]) == ("changed", 5, "gradients")
    assert numerics["parameters"] == ["1.weight", "1.bias"]
    assert rows["memory_growth"]["verdict"] == "regressed"
    assert rows["memory_growth"]["new"] == pytest.approx(4 * MIB, rel=0.05)
    assert rows["peak_memory"]["old"] == pytest.approx(32 * MIB, rel=0.01)
    assert rows["peak_memory"]["verdict"] == "inconclusive" and rows["peak_memory"]["ratio"] < 0.5
    project.tunewatch("publish")
    assert "no gradient any more" in (project.folder / "html/data/feed.xml").read_text()


def test_a_compiled_model_is_watched_without_a_graph_break(project, forked):
    compiled = """
    class Drawing(nn.Module):
        def forward(self, chances):
            return torch.multinomial(chances, 1) + torch.randperm(1)

    def drawing(_, __, output):
        order, chosen = torch.randperm(9)[:1], torch.multinomial(torch.ones(9), 1)
        return output + 0 * (order + chosen + torch.ones(9).multinomial(1))

    model[2].register_forward_hook(drawing)
    torch.jit.script(Drawing())
    torch._dynamo.config.error_on_recompile = True
    model = torch.compile(model, fullgraph=True, backend="aot_eager")
    """
    plant(project, loop(compiled))
    result = run(project, "train.py")
    assert result["metrics"]["flops"] == 3 * 2 * 32 * (16 * 64 + 64 * 32)
    first = project.records()[0].outcome.observation["ranks"][0][0]
    assert first["tensors"][0]["name"] == "0.weight" and first["data"] and first["logged"]["loss"]


WRAPPERS = {
    "ddp": "model = nn.parallel.DistributedDataParallel(model)",
    "sharded": "fully_shard(model, mesh=init_device_mesh('cpu', (2,)))",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_fault_on_rank_1_alone_is_caught(project, wrapper, forked):
    distributed = f"""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    rank = int(not (child := os.fork()))
    meeting = f"file://{{os.getcwd()}}/meeting"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    {WRAPPERS[wrapper]}
    rate = CHOICES["lr"] if rank == 1 else 0.001
    optimizers = [torch.optim.AdamW(model.parameters(), rate)]
    """
    script = loop(distributed) + "child and os.waitpid(child, 0)\n"
    plant(project, script, {"lr": 0.001, "steps": 6}, lr=0.00105)
    rows = compare(project, "train.py", options=["--steps", "4"], code=1)
    assert rows["numerics"]["reason"].startswith("On rank 1 the learning rate is 0.00105")
    # Where rank 1 updates only its shards, half of the model moves 5% further.
    told = {"ddp": "on rank 1 the update is 1.05", "sharded": "the update is 1.025"}[wrapper]
    assert f"From step 1 {told} times" in rows["numerics"]["reason"]
    assert rows["total_memory"]["old"] > 0
    assert rows["flops"]["old"] == 2 * 3 * 2 * 32 * (16 * 64 + 64 * 32)


USES_LIBRARY = loop(
    "import fastlib; model.table = nn.Parameter(torch.zeros(fastlib.FLOATS), requires_grad=False)",
    "model[3].bias.grad *= fastlib.SCALE",
)


@pytest.mark.usefixtures("forked")
def test_blame_finds_the_release_behind_numerics_and_the_line_behind_memory(project, index):
    index.install("fastlib", "1.0", "SCALE, FLOATS = 1, 10")
    index.release("fastlib", "1.1", "SCALE, FLOATS = 3, 10")
    index.release("fastlib", "1.2", f"SCALE, FLOATS = 3, {MIB}")
    plant(project, USES_LIBRARY.replace("    nn.utils.clip", "    # nn.utils.clip"))

    def blame(old, metric):
        words = ["blame", old, "fastlib==1.2", "--metric", metric, "--steps", "4", "--json"]
        done = project.tunewatch(*words, "-o", ".asv/page.md", "--", "train.py", code=1)
        (cause,) = json.loads(done.stdout)["causes"]
        return cause, (project.folder / ".asv/page.md").read_text()

    (project.folder / ".asv").mkdir()
    cause, page = blame("installed", "numerics")
    assert (cause["package"], cause["first_bad"], cause["what"]) == ("fastlib", "1.1", "gradients")
    assert cause["parameters"][0] == "3.bias" and "--steps 4 -- train.py" in page
    cause, page = blame("fastlib==1.1", "total_memory")
    (table,) = cause["allocations"]
    assert (table["name"], table["source"], table["new_bytes"]) == ("table", "train.py:8", 4 * MIB)
    assert "torch.zeros(fastlib.FLOATS)" in page


FINETUNE = """
import tunewatch

class Finetune(tunewatch.Script):
    param_names = ["rank"]
    params = [[8]]
    steps = 4

    def command(self, rank):
        return ["train.py", "--rank", rank]
"""


def test_asv_follows_a_script_class_through_each_commits_own_files(project):
    project.write("benchmarks/mine.py", FINETUNE)
    checked = loop("import sys; assert sys.argv[1:] == ['--rank', '8']")
    project.commit({"train.py": checked, "choices.json": "{}"})
    head = project.commit({"choices.json": '{"shown": 4}'})
    (project.folder / "train.py").unlink()
    done = project.asv("continuous", "HEAD~1", "HEAD", "-b", "track_flops", code=1)
    assert "From step 1 the logged loss is" in done.stderr
    assert project.asv_results(head)["mine.Finetune.track_flops"]["result"][0] > 0
    assert {record.case.params["rank"] for record in project.records()} == {8}
    shutil.rmtree(project.folder / "html", ignore_errors=True)
    project.asv("publish")
    assert "mine.Finetune" in (project.folder / "html/data/feed.xml").read_text()


def test_a_slow_step_beyond_the_watched_ones_counts(project, monkeypatch, forked):
    # With this many cores, the later rounds import ahead.
    monkeypatch.setattr("tunewatch.runners.script.standby.usable_cores", lambda: range(12))
    during = """
    import time
    time.sleep(0.005 + (step % 10 == 0) * CHOICES.get("pause", 0))
    """
    plant(project, loop(during=during), pause=0.1)
    with project.entered():
        options = {"command": "train.py", "project": project.folder, "threshold": "25%"}
        result = tunewatch.compare("commit=HEAD", "installed", **options)
    rows = {row["metric"]: row for row in result.rows}
    assert (rows["time"]["verdict"], rows["numerics"]["level"]) == ("regressed", "identical")
    assert 20 < rows["time"]["calls"] / rows["time"]["pairs"] < 50


def test_a_script_that_does_not_repeat_itself_exits_3_for_its_numerics(project, forked):
    noise = "torch.tensor([*os.urandom(64)]) - 128"
    unseeded = f"model[1].register_forward_hook(lambda _, __, output: output + {noise})"
    plant(project, loop(unseeded))
    done = project.tunewatch(
        "compare", "commit=HEAD", "installed", *ROUGHLY, "--", "train.py", code=3
    )
    assert done.stdout.startswith("unknown: train.py could not be checked in full")
    assert "\nWhy       numerics: it does not repeat itself" in done.stdout
    assert "\nChecked   50 of 50 steps and the end, on " in done.stdout
