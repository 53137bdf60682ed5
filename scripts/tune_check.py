"""Tune three ordinary scripts, apply the advice by hand, and set the winner beside the full grid.

docs/figures.md has the results.
"""

import argparse
import itertools
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from script_check import MAKE_MODEL, SHAPES, Choices

from tunewatch.core.machine import usable_cores

GRID_STEPS = 10
# One pair of seeds is a poor yardstick: its losses can be twice as far apart as another pair's.
DROPOUT_SEEDS = 4
IMPORT_AND_WAIT = """
import runpy, peft, transformers.trainer, transformers.models.llama.modeling_llama
input("imported\\n")
runpy.run_path("train.py", run_name="__main__")
"""


def train_each(folder: Path, runs: list[Choices]) -> Iterator[dict[str, Any] | None]:
    """Run the script without tunewatch. Yield each run's seconds for a step, and its losses.

    Several runs import at once, and then train one after the other.
    """
    at_once, command = len(usable_cores()), [sys.executable, "-c", IMPORT_AND_WAIT]
    for first in range(0, len(runs), at_once):
        waiting = [
            (choices, subprocess.Popen(command, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=STDOUT))
            for choices in runs[first : first + at_once]
        ]
        for _, process in waiting:
            if b"imported\n" not in (process.stdout or ()):
                sys.exit("The training's packages cannot be imported.")
        for choices, process in waiting:
            (folder / "choices.json").write_text(json.dumps(choices))
            printed, _ = process.communicate(b"\n")
            if process.returncode:
                print(printed.decode()[-500:])
            yield None if process.returncode else json.loads((folder / "result.json").read_text())


def tune(folder: Path, usual: Choices) -> dict[str, Any]:
    (folder / "choices.json").write_text(json.dumps(usual))
    began, words = time.monotonic(), ["tune", "--json", "--output=tuned.md", "--", "train.py"]
    printed = subprocess.check_output([sys.executable, "-m", "tunewatch", *words], cwd=folder)
    print(f"{usual['kind']}: {time.monotonic() - began:.0f} s", (folder / "tuned.md").read_text())
    return dict(json.loads(printed)["best"] or {})


def check_by_hand(folder: Path, usual: Choices, by_hand: Choices, promised: float) -> None:
    seeded = [usual | {"by_hand": by_hand, "dropout_seed": seed} for seed in range(DROPOUT_SEEDS)]
    plain, *tuned = (
        found or sys.exit("A run by hand has failed.")
        for found in train_each(folder, [usual, *seeded])
    )
    speedup = plain["seconds"] / statistics.fmean(each["seconds"] for each in tuned)
    print(f"By hand: {speedup:.2f} times, for {promised:.2f} promised.")
    print(f"The advice changes the losses by {describe_gaps(itertools.product([plain], tuned))}.")
    print(f"Another seed changes them by {describe_gaps(itertools.combinations(tuned, 2))}.")


def describe_gaps(pairs: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> str:
    """Give the mean and the range, over pairs of runs, of the distance between their losses."""
    gaps = [
        statistics.fmean(abs(a - b) for a, b in zip(one["losses"], other["losses"], strict=True))
        for one, other in pairs
    ]
    return f"{statistics.fmean(gaps):.2g} ({min(gaps):.2g} to {max(gaps):.2g})"


def check_grid(folder: Path, usual: Choices, by_hand: Choices) -> None:
    switches = ["gradient_checkpointing", "use_liger_kernel", "padding_free"]
    grid = [
        {"per_device_train_batch_size": batch, "gradient_accumulation_steps": 8 // batch}
        | dict(zip(switches, values, strict=True))
        for batch, *values in itertools.product([2, 4, 8], *[[False, True]] * len(switches))
    ]
    times, runs = [], [usual | {"by_hand": each, "steps": GRID_STEPS} for each in [by_hand, *grid]]
    for choices, found in zip(runs, train_each(folder, runs), strict=True):
        times.append(found["seconds"] if found else math.inf)
        print(choices["by_hand"], times[-1], flush=True)
    best = grid[times[1:].index(least := min(times[1:]))]
    print(f"The winner takes {times[0] / least:.3f} times as long as the grid's best, {best}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=["lora", "qlora", "full"])
    parser.add_argument("--model", choices=SHAPES, default="tiny")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--length", type=int, default=64, help="the most tokens in a sample")
    parser.add_argument("--steps", type=int, default=200, help="to run by hand, or 0 for none")
    parser.add_argument("--grid", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, shape = Path(name), map(str, SHAPES[given.model])
        shutil.copy(Path(__file__).with_name("tune_training.py"), folder / "train.py")
        making = [sys.executable, "-c", MAKE_MODEL, str(folder / "model"), given.dtype, *shape]
        subprocess.run(making, check=True)
        for kind in given.kinds:
            best = tune(folder, usual := {"kind": kind, "length": given.length})
            by_hand = {
                name: json.loads(text) if text.isdigit() or text in ("true", "false") else text
                for name, text in best.get("settings", {}).items()
            }
            if best and given.steps:
                check_by_hand(folder, usual | {"steps": given.steps}, by_hand, best["speedup"])
            if given.grid:
                check_grid(folder, usual, by_hand)


if __name__ == "__main__":
    main()
