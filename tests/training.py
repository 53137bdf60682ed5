"""Small training scripts, and commands that check them."""

import json
import textwrap

# `choices.json` has the faults. It is tracked by git, so a commit is a side.
# Fewer garbage collections make the imports and the exit quicker.
LOOP = """
import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); import json, os, torch
from torch import nn

CHOICES = json.load(open("choices.json"))
model = nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 32))
optimizers = [torch.optim.AdamW(model.parameters())]
{before}
for step in range(1, CHOICES.get("steps", 50) + 1):
    ids = torch.randint(32, (4, 9))
    loss = nn.functional.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:])
    (loss * CHOICES.get("scale", 1)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
{during}
    for optimizer in optimizers:
        optimizer.step()
    model.zero_grad()
    print(f"step {{step}} loss {{loss.item() * CHOICES.get('shown', 1):.4f}}")
"""


def loop(before="", during=""):
    return LOOP.format(
        before=textwrap.dedent(before), during=textwrap.indent(textwrap.dedent(during), "    ")
    )


def plant(project, script, old=(), **new):
    """Commit the script with the `old` choices, and leave the `new` ones in the working tree."""
    project.commit({"train.py": script, "choices.json": json.dumps(dict(old))})
    project.write("choices.json", json.dumps(dict(old) | new))


# With such a threshold, the times need only the least number of rounds.
ROUGHLY = ("--threshold", "10000%")


def compare(project, *command, sides=("commit=HEAD", "installed"), options=(), code=0):
    words = ["compare", *sides, "--json", *ROUGHLY, *options, "--", *command]
    rows = json.loads(project.tunewatch(*words, code=code).stdout)["changes"]
    return {row["metric"]: row for row in rows}


def run(project, *command, options=(), code=0):
    (result,) = project.results(*options, "--", *command, code=code)
    return result
