"""Count the false alarms and the catches of `tunewatch compare`, beside stock `asv continuous`.

    python scripts/compare_check.py [--trials 100] [--asv-trials 10]

Other processes compete for every core meanwhile. The exit code is 1 if a target is missed.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Iterator, Mapping

import planted
from scratch import WITH_PLUGIN, Scratch, scratch_project

from tunewatch.analysis.thresholds import Thresholds

MOST_FALSE_ALARMS = 0.01
LEAST_CAUGHT = 0.95
WORK = """
import torch

LAYERS = {layers}  # {comment}

def make():
    x, weight = torch.randn(64, 256), torch.randn(256, 256)
    return lambda: [torch.tanh(x @ weight).shape for _ in range(LAYERS)]
"""
OURS = """
import tunewatch

class Work(tunewatch.Benchmark):
    param_names = ["trial"]
    params = [list(range(20))]

    def build(self, trial):
        import work
        return tunewatch.Step(work.make())
"""
THEIRS = """
import work

class Work:
    def setup(self):
        self.run = work.make()

    def time_work(self):
        self.run()
"""


@contextlib.contextmanager
def repository(files: Mapping[str, str], settings: Mapping[str, object]) -> Iterator[Scratch]:
    with scratch_project(files, settings) as project:
        for layers, comment in ((20, "base"), (20, "equal"), (22, "slower")):
            project.commit({"work.py": WORK.format(layers=layers, comment=comment)})
        yield project


def compete() -> None:
    """Keep a core busy half of the time, in bursts from 10 ms to three seconds."""
    while True:
        busy, idle = (10 ** random.uniform(-2, 0.5) for _ in range(2))
        until = time.monotonic() + busy
        while time.monotonic() < until:
            bytearray(1 << 22)
        time.sleep(idle)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--asv-trials", type=int, default=10)
    chosen = parser.parse_args()
    for _ in os.sched_getaffinity(0):
        multiprocessing.Process(target=compete, daemon=True).start()
    settings = WITH_PLUGIN | {"tunewatch": {"preload": ["torch"]}}
    with repository({"benchmarks/cases.py": OURS}, settings) as project:
        kinds = planted.KINDS if chosen.trials else ()
        found = {
            kind: planted.paired_trials(project, kind, chosen.trials, "time", "Work")
            for kind in kinds
        }
    files = {"benchmarks/cases.py": THEIRS, "benchmarks/__init__.py": planted.FINDING_WORK}
    with repository(files, planted.COPYING_WORK) as project:
        for kind in planted.KINDS if chosen.asv_trials else ():
            planted.asv_trials(project, kind, chosen.asv_trials, Thresholds().in_pairs("time"))
    if found:
        caught, false = planted.caught_and_false(found)
        if false > MOST_FALSE_ALARMS:
            sys.exit("Target missed: too many false alarms")
        if caught < LEAST_CAUGHT:
            sys.exit("Target missed: too few slowdowns caught")


if __name__ == "__main__":
    main()
