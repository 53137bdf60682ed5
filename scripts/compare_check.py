"""Count the false alarms and the catches of `tunewatch compare`, beside stock `asv continuous`.

    python scripts/compare_check.py [--trials 100] [--asv-trials 10]

Other processes compete for every core meanwhile. Each trial has its own pairs of processes and is
judged alone; twenty trials share their imports. The exit code is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.analysis.timings import Timings, judge_timings
from tunewatch.core.change import Change, Verdict
from tunewatch.runners.asv_plugin.project import open_project
from tunewatch.runners.run import Options
from tunewatch.stacks.sides import Side
from tunewatch.tracking.compare import Limits, time_in_pairs

TOGETHER = 20
MOST_FALSE_ALARMS = 0.01
LEAST_CAUGHT = 0.95
WORK = """
import torch

LAYERS = {layers}  # {comment}

def make():
    x, weight = torch.randn(64, 256), torch.randn(256, 256)
    return lambda: [torch.tanh(x @ weight).shape for _ in range(LAYERS)]
"""
OURS = f"""
import tunewatch

class Work(tunewatch.Benchmark):
    param_names = ["trial"]
    params = [list(range({TOGETHER}))]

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
# asv puts the commit's file where the benchmark finds it, so that it need not install torch anew.
COPY = 'python -c "import shutil, sys; shutil.copy(*sys.argv[1:])" {build_dir}/work.py {env_dir}'
KINDS = {"10% slower": "HEAD", "equal code": "HEAD~1"}
BASE = "HEAD~2"


def ours(kind: str, trials: int) -> list[Change]:
    settings = {"plugins": [".tunewatch.runners.asv_plugin"], "tunewatch": {"preload": ["torch"]}}
    changes: list[Change] = []
    with repository(OURS, settings) as folder, contextlib.chdir(folder):
        while len(changes) < trials:
            with contextlib.redirect_stdout(sys.stderr), open_project(Options("cpu")) as project:
                entries = project.select([]).entries[: trials - len(changes)]
                sides = {"old": BASE, "new": KINDS[kind]}
                benches = [
                    project.prepare_side(Side(commit=at), role) for role, at in sides.items()
                ]
                clocks = {entry: ["time"] for entry in entries}
                found, failures = time_in_pairs(
                    benches, clocks, Limits(), project.timeout, each_alone
                )
            if failures:
                sys.exit(f"A trial failed: {failures}")
            changes += found
            print(
                f"{kind}: {dict(Counter(each.verdict.value for each in changes))}", file=sys.stderr
            )
    return changes


def each_alone(timings: Timings, thresholds: Thresholds) -> list[Change]:
    return [one for key in timings for one in judge_timings({key: timings[key]}, thresholds)]


def theirs(kind: str, trials: int) -> int:
    """How often `asv continuous` reports a regression, at our threshold of 5%."""
    settings = {
        "environment_type": "virtualenv",
        "build_command": [],
        "install_command": [COPY],
        "uninstall_command": [],
    }
    with repository(THEIRS, settings) as folder:
        paths = f"sys.path += [os.environ['ASV_ENV_DIR'], *{sys.path[1:]}]"
        (folder / "benchmarks/__init__.py").write_text(f"import os, sys\n{paths}\n")

        def asv(*arguments: str) -> str:
            command = [sys.executable, "-m", "asv", *arguments]
            variables = os.environ | {"HOME": str(folder)}
            return subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True
            ).stdout

        asv("machine", "--yes")
        alarms = 0
        for _ in range(trials):
            report = asv("continuous", "--factor", "1.05", BASE, KINDS[kind])
            # Its exit code is 1 for a regression and for a failure alike.
            if len(re.findall(r"time_work +[\d.]+±", report)) != 2:
                sys.exit(f"asv did not time both commits:\n{report}")
            alarms += "PERFORMANCE DECREASED" in report
        return alarms


@contextlib.contextmanager
def repository(benchmark: str, settings: Mapping[str, object]) -> Iterator[Path]:
    """Three commits: the base, the same with another comment, and one with a tenth more work."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "benchmarks").mkdir()
        (folder / "benchmarks/__init__.py").touch()
        (folder / "benchmarks/cases.py").write_text(benchmark)
        common = {"version": 1, "project": "check", "repo": ".", "branches": ["HEAD"]}
        (folder / "asv.conf.json").write_text(json.dumps({**common, **settings}))
        git = ["git", "-C", name, "-c", "user.name=check", "-c", "user.email=check@example.invalid"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        for layers, comment in ((20, "base"), (20, "equal"), (22, "slower")):
            (folder / "work.py").write_text(WORK.format(layers=layers, comment=comment))
            subprocess.run([*git, "add", "."], check=True)
            subprocess.run([*git, "commit", "--quiet", "--message", comment], check=True)
        yield folder


def compete() -> None:
    """Busy half of the time, in bursts from a hundredth of a second to three seconds."""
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
    verdicts = {}
    for kind in KINDS if chosen.trials else ():
        began, changes = time.monotonic(), ours(kind, chosen.trials)
        verdicts[kind] = Counter(each.verdict for each in changes)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts[kind].most_common())
        print(
            f"tunewatch, {kind}: {counts}; median ratio "
            f"{statistics.median(each.ratio or 0 for each in changes):.3f}, "
            f"{statistics.fmean(each.pairs for each in changes):.1f} pairs, "
            f"{sum(each.one_thread for each in changes)} trials on one thread, "
            f"{(time.monotonic() - began) / chosen.trials:.0f} s a trial",
            flush=True,
        )
    for kind in KINDS if chosen.asv_trials else ():
        began, alarms = time.monotonic(), theirs(kind, chosen.asv_trials)
        seconds = (time.monotonic() - began) / chosen.asv_trials
        print(
            f"asv, {kind}: {alarms} of {chosen.asv_trials} regressed; {seconds:.0f} s a trial",
            flush=True,
        )
    if verdicts:
        slower, equal = verdicts.values()
        if equal[Verdict.REGRESSED] + equal[Verdict.IMPROVED] > MOST_FALSE_ALARMS * chosen.trials:
            sys.exit("Target missed: too many false alarms")
        if slower[Verdict.REGRESSED] < LEAST_CAUGHT * chosen.trials:
            sys.exit("Target missed: too few slowdowns caught")


if __name__ == "__main__":
    main()
