"""Run a recipe as a training script: RECIPE MODEL LAYERS BATCH SEQ UPDATES."""

import sys

from tunewatch.core.device import choose_device
from tunewatch.harness.interpreter import interpret_triton

if __name__ == "__main__":
    name, model, *sizes = sys.argv[1:]
    if (device := choose_device().kind) == "cpu":
        interpret_triton()
    from tunewatch.workloads.recipes.steps import prepare

    layers, batch, seq, updates = map(int, sizes)
    fresh_trainer, _ = prepare(name, model, layers, batch, seq, updates, device)
    fresh_trainer().train()
