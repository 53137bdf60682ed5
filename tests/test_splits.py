"""One global batch learns the same in any split into ranks, shards and micro-batches."""

import functools
import itertools
import json

import pytest
from forked_scripts import WITH_TRAINERS, Script

from tunewatch.analysis.numerics.whole_run import Runs, judge_whole_run
from tunewatch.core.case import Case
from tunewatch.core.observation import UNSTORED, stored_part, unpack

pytestmark = pytest.mark.outer

# The ranks are forks, with the variables that torchrun would set.
RANKS = """
ranks, rank, children = C.get("ranks", 1), 0, []
while not rank and len(children) + 1 < ranks:
    children.append(os.fork())
    rank = 0 if children[-1] else len(children)
if ranks > 1 or "zero" in C:
    os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)), DS_ACCELERATOR="cpu")
    os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks)))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=os.environ["PET_MASTER_PORT"])
    torch.distributed.init_process_group("gloo")
"""
JOINED = """
for child in () if rank else children:
    os.waitpid(child, 0)
"""
LOOP = """
from torch import distributed
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.utils.data import DataLoader, DistributedSampler

torch.manual_seed(0)
layers = [nn.Embedding(33, 16), nn.Dropout(C.get("p", 0.0)), nn.Linear(16, 47), nn.Tanh()]
# The last layer has one weight, so only the first rank has a shard of it.
model = plain = nn.Sequential(*layers, nn.Linear(47, 33), nn.PReLU())
model[2].register_forward_hook(lambda _, __, output: output * C.get("scale", 1))
lengths = torch.randint(3, 10, (48, 1))
rows = torch.randint(1, 33, (len(lengths), 9)) * (torch.arange(9) < lengths)
optimizer, parts = lambda: torch.optim.AdamW(model.parameters(), 0.01), C.get("parts", 1)
batch = 12 // ranks // parts
if "zero" in C:
    import deepspeed
    # Compiling its faster way to add up across ranks would take half a minute.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    zero = {"stage": C["zero"], "reduce_bucket_size": 10000}
    settings = {"train_batch_size": 12, "zero_optimization": zero, "gradient_clipping": 0.5}
    model, *_ = deepspeed.initialize(model=model, optimizer=optimizer(), config=settings)
elif C.get("sharded"):
    by_column = lambda weight: Shard(weight.dim() - 1) if ranks == 2 else None
    fully_shard(model[2], shard_placement_fn=by_column), fully_shard(model)
elif ranks > 1 and not C.get("alone"):
    model = nn.parallel.DistributedDataParallel(model)
optimizer = optimizer()

def total(value):
    ranks > 1 and distributed.all_reduce(value)
    return value

def summed_loss(ids):
    logits = model(ids[:, :-1]).mT
    return nn.functional.cross_entropy(logits, ids[:, 1:], ignore_index=0, reduction="sum")

sampler = DistributedSampler(rows, ranks, 0 if C.get("same_samples") else rank)
loader = DataLoader(rows, batch * parts, sampler=sampler)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for ids in loader:
        tokens = ids[:, 1:].count_nonzero()
        tokens = total(tokens) / ranks
        for part in ids.split(batch):
            own_tokens = parts * part[:, 1:].count_nonzero()
            loss = summed_loss(part) / (own_tokens if C.get("mean_of_means") else tokens)
            loss = loss / ranks if C.get("summed") else loss
            model.backward(loss) if "zero" in C else loss.backward()
        if "zero" in C:
            model.step()
        else:
            for weight in model.parameters() if C.get("summed") else ():
                total(weight.grad)
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step(), optimizer.zero_grad()
        rank or print(f"loss {loss.item():.4f}")

model.eval()
held_out = DistributedSampler(rows[:21] // C.get("held_out", 1), ranks, rank, shuffle=False)
with torch.no_grad():
    losses = [summed_loss(ids) for ids in DataLoader(held_out.dataset, 4, sampler=held_out)]
print(f"eval_loss {total(sum(losses)) / (21 if C.get('reduced', True) else len(held_out)):.4f}")
options = StateDictOptions(full_state_dict=True)
state = get_model_state_dict(plain, options=options) if C.get("sharded") else plain.state_dict()
if not rank:
    torch.save({name: each * C.get("saved", 1) for name, each in state.items()}, "model.pt")
torch.save(torch.get_rng_state(), f"rng_state_{rank}.pth" if ranks > 1 else "rng_state.pth")
"""
TRAINER = """
import transformers
transformers.set_seed(0)
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
rows = [torch.randint(3, 64, (length,)) for length in torch.randint(4, 24, (101,))]

def collate(batch):
    ids = nn.utils.rnn.pad_sequence(batch, batch_first=True)
    return dict(input_ids=ids, attention_mask=ids > 0, labels=ids.masked_fill(ids == 0, -100))

parts = C.get("parts", 1)
arguments = transformers.TrainingArguments(
    "out", num_train_epochs=1, per_device_train_batch_size=8 // ranks // parts, learning_rate=1e-2,
    gradient_accumulation_steps=parts, use_cpu=True, report_to=[], logging_steps=3,
    eval_strategy="steps", eval_steps=5, ddp_backend="gloo" if ranks > 1 else None,
    per_device_eval_batch_size=8 // ranks, **C.get("arguments", {}),
)
trainer = transformers.Trainer(model, arguments, collate, rows[:80], rows[80:])
trainer.save_metrics("train", trainer.train().metrics)
trainer.save_metrics("eval", trainer.evaluate())
trainer.predict(rows[80:]), trainer.save_model()
"""


ONE, DDP = {}, {"ranks": 2}
FSDP2, ZERO = DDP | {"sharded": True}, DDP | {"zero": 2}
SPLITS = {"one rank": ONE, "DDP": DDP, "FSDP2": FSDP2, "ZeRO-2": ZERO}


def script_of(folder, source):
    return Script(folder, WITH_TRAINERS + RANKS + source + JOINED)


def runs_of(folder, source):
    """Return a function that runs a script. Each run serves all comparisons that need it."""
    script = script_of(folder, source)

    @functools.cache
    def cached(choices, nudge):
        outcome = script.run(nudge, **json.loads(choices))
        assert outcome.status == "ok" and outcome.covered.end, outcome.log
        return outcome

    return lambda choices, nudge=0.0: cached(json.dumps(choices), nudge)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs_of(tmp_path_factory.mktemp("splits"), LOOP)


def judge(run, *sides):
    def rerun(nudge, extent=None):
        return [run(side, nudge) for side in sides]

    return judge_whole_run(Case("train.py"), Runs(rerun(0.0)), rerun).to_json()


@pytest.mark.parametrize(("old", "new"), [*itertools.permutations(SPLITS, 2)])
def test_all_splits_of_a_healthy_script_agree(run, old, new):
    row = judge(run, SPLITS[old], SPLITS[new])
    assert row["verdict"] == "same" and "could be judged" not in row["reason"]
    assert "parallelism" in [each["name"] for each in row["settings"]]


@pytest.mark.parametrize(("old", "new"), [*itertools.product(SPLITS, SPLITS)])
def test_a_mean_of_the_parts_means_is_found_in_every_split(run, old, new):
    row = judge(run, SPLITS[old], (SPLITS[new] or {"parts": 2}) | {"mean_of_means": True})
    assert (row["verdict"], row["step"], row["what"]) == ("changed", 1, "loss")
    assert "the gradients are off by" in row["reason"]


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_has_the_flops_and_the_loss_of_the_whole_step(run, name):
    found, whole = run(SPLITS[name]), run(ONE)
    flops, all_flops = (each.metrics["flops"] for each in (found, whole))
    assert (flops.value, flops.details, flops.partial) == (
        all_flops.value,
        all_flops.details,
        False,
    )
    assert found.figures == pytest.approx(whole.figures, rel=1e-5)
    assert "shards" not in json.dumps(stored_part(found.observation))


def test_ranks_may_add_their_gradients_up_by_hand(run):
    assert judge(run, ONE, DDP | {"alone": True, "summed": True})["verdict"] == "same"


@pytest.mark.parametrize(
    ("new", "what", "words"),
    [
        (DDP | {"alone": True}, "update", "ranks hold copies of the model that drift apart"),
        (DDP | {"same_samples": True}, "data", "The new side's ranks all get the same samples"),
        (FSDP2 | {"saved": 1.1}, "files", "In model.pt, 0.weight and 5 more are off by"),
        (DDP | {"held_out": 2}, "evaluation", "The evaluation after step 12 gets other samples"),
        (DDP | {"reduced": False}, "logged", "The printed eval_loss is"),
    ],
)
def test_a_fault_that_comes_with_more_ranks_is_found(run, new, what, words):
    row = judge(run, ONE, new)
    assert (row["verdict"], row["what"]) == ("changed", what) and words in row["reason"]


def test_dropout_is_redrawn_and_a_sharded_module_is_judged(tmp_path):
    script, split = script_of(tmp_path, LOOP), {"ranks": 3, "sharded": True, "parts": 2}
    row = script.compare({"p": 0.1}, **split).numerics
    assert (row.level, row.draws) == ("redrawn", ["dropout"])
    assert "could not be judged" not in row.reason
    row = script.compare({"p": 0.1}, **FSDP2, scale=1.01).numerics
    assert (row.verdict, row.module) == ("changed", "2")


ENDLESS = """
from torch.distributed.fsdp import fully_shard
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(32, 16), nn.Dropout(0.1), nn.Linear(16, 32))
ranks > 1 and fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    ids = torch.randint(32, (8, 9))[rank::ranks]
    nn.functional.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:]).backward()
    optimizer.step(), optimizer.zero_grad()
"""


def test_ranks_slice_a_made_up_batch_and_all_report_before_they_are_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("tunewatch.runners.script.shortening.MOST_WHOLE_STEPS", 16)
    found = script_of(tmp_path, ENDLESS).compare(ranks=2)
    assert (found.numerics.level, found.numerics.draws) == ("redrawn", ["data", "dropout"])
    (ending,) = found.first[1].observation["ending"]["processes"]
    assert len(unpack(ending["moved"][-1]["rows"])) == 3


def test_a_trainer_agrees_on_two_ranks_unless_it_counts_tokens_by_rank(tmp_path):
    run = runs_of(tmp_path, TRAINER)
    row = judge(run, ONE, DDP | {"parts": 2})
    assert row["level"] == "rounding" and run(ONE).covered.evaluation and run(ONE).covered.save
    row = judge(run, ONE, DDP | {"arguments": {"average_tokens_across_devices": False}})
    assert row["verdict"] == "changed"
    assert "average_tokens_across_devices is False" in row["reason"]


LIGHTNING = """
import pytorch_lightning as lightning
os.environ.update(TORCHELASTIC_RUN_ID="0", GROUP_RANK="0")

class Model(lightning.LightningModule):
    forward = lambda self, x: self.layer(x)
    training_step = lambda self, batch, _: self(batch[:, :3]).square().mean()
    configure_optimizers = lambda self: torch.optim.Adam(self.parameters())

(model := Model()).layer = nn.Linear(3, 1)
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", devices=ranks, strategy="ddp")
trainer.fit(model, torch.utils.data.DataLoader([*torch.randn(64, 5)], 4))
"""


def test_lightning_under_ddp_is_watched_at_the_same_call_as_on_one_rank(tmp_path):
    outcome = script_of(tmp_path, LIGHTNING).run(ranks=2)
    shapes = [steps[0][UNSTORED]["shapes"] for steps in outcome.observation["ranks"]]
    assert shapes == [{"input 1": [4, 3]}] * 2
