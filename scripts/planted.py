"""Trials on a project whose last three commits are a base, equal code, and slower code.

Each trial has its own pairs of processes and is judged alone. Twenty trials share their imports.
"""

import re
import statistics
import sys
import time
from collections import Counter
from dataclasses import replace

from scratch import Scratch

from tunewatch.analysis.thresholds import FALSE_DISCOVERY_RATE, Thresholds
from tunewatch.analysis.timings import Timings, judge_gpu_timings, judge_timings
from tunewatch.core.change import Change, Verdict
from tunewatch.runners.lanes import lanes_of
from tunewatch.runners.project import open_project
from tunewatch.runners.run import Options
from tunewatch.stacks.sides import Side
from tunewatch.suite.config import find_config
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.paired import ToTime
from tunewatch.tracking.pairing import Pairing

BASE = "HEAD~2"
# The largest trial needs this much of a GPU, on both sides together.
_PAIR_BYTES = 8 << 30
KINDS = {"slower": "HEAD", "equal": "HEAD~1"}
# asv puts the commit's work.py where the benchmark finds it, so that it need not install torch.
COPYING_WORK = {
    "environment_type": "virtualenv",
    "build_command": [],
    "install_command": [
        'python -c "import shutil, sys; shutil.copy(*sys.argv[1:])" {build_dir}/work.py {env_dir}'
    ],
    "uninstall_command": [],
}
FINDING_WORK = f"import os, sys\nsys.path += [os.environ['ASV_ENV_DIR'], *{sys.path[1:]}]\n"


def paired_trials(
    scratch: Scratch, kind: str, trials: int, device: str, benchmark: str
) -> list[Change]:
    """Treat each case as one trial: of `time` on a CPU, or of `device_time` on a GPU."""
    began, clock = time.monotonic(), "time" if device == "cpu" else "kernel_sum"
    changes: list[Change] = []
    while len(changes) < trials:
        with open_project(find_config(scratch.folder), Options(device)) as project:
            targets = project.prepare_pair(Side(commit=BASE), Side(commit=KINDS[kind]))
            entries = project.select([benchmark]).entries[: trials - len(changes)]
            clocks = {entry: ToTime([clock], memory=_PAIR_BYTES) for entry in entries}
            pairing = Pairing(lanes_of(targets, len(entries)), Limits(), judge=_each_alone)
            for entry, is_final in pairing.add(clocks).one_by_one():
                if is_final and (own := pairing.results[entry].changes):
                    print(f"{entry.case}: {describe(own)}", flush=True)
            results = pairing.results.values()
        found = [change for result in results for change in result.changes]
        failures = [result.failure.reason for result in results if result.failure]
        if failures or len(found) < len(clocks):
            sys.exit(f"A trial gave no verdict: {failures}")
        changes += found
    print(f"tunewatch, {kind}: {describe(changes)}", end="")
    print(f", {(time.monotonic() - began) / trials:.0f} s a trial", flush=True)
    return changes


def describe(changes: list[Change]) -> str:
    counts = Counter(each.verdict for each in changes).most_common()
    return (
        f"{', '.join(f'{count} {verdict}' for verdict, count in counts)}; median ratio "
        f"{statistics.median(each.ratio or 0 for each in changes):.4f}, "
        f"{statistics.fmean(each.pairs for each in changes):.1f} pairs, "
        f"{sum(each.one_thread for each in changes)} on one thread"
    )


def caught_and_false(slower: list[Change], equal: list[Change]) -> tuple[float, float]:
    """Return the shares of slowdowns that were caught, and of equal trials that raised alarms."""
    alarms = (Verdict.REGRESSED, Verdict.IMPROVED)
    return (
        statistics.fmean(each.verdict is Verdict.REGRESSED for each in slower),
        statistics.fmean(each.verdict in alarms for each in equal),
    )


def asv_trials(scratch: Scratch, kind: str, trials: int, threshold: float) -> None:
    """Say how often stock `asv continuous` reports a change of `time_work`."""
    scratch.execute("asv", "machine", "--yes")
    began, reports = time.monotonic(), []
    for _ in range(trials):
        arguments = ("continuous", "--factor", str(1 + threshold), BASE, KINDS[kind])
        # Its exit code is 1 for a regression and for a failure alike.
        reports.append(scratch.execute("asv", *arguments, check=False))
        if len(re.findall(r"time_work +[\d.]+±", reports[-1])) != 2:
            sys.exit(f"asv did not time both commits:\n{reports[-1]}")
    slower, faster = (
        sum(f"PERFORMANCE {word}" in each for each in reports)
        for word in ("DECREASED", "INCREASED")
    )
    seconds = (time.monotonic() - began) / trials
    print(f"asv, {kind}: of {trials}, {slower} regressed, {faster} improved", end="")
    print(f"; {seconds:.0f} s a trial", flush=True)


def asv_verdicts(scratch: Scratch, trials: list[str], threshold: float) -> dict[str, Verdict]:
    """Return stock `asv continuous`'s verdict on the slower commit, for each trial."""
    scratch.execute("asv", "machine", "--yes")
    options = ("--factor", str(1 + threshold), "--no-only-changed", "--launch-method=forkserver")
    report = scratch.execute("asv", "continuous", *options, BASE, KINDS["slower"], check=False)
    rows = re.findall(r"^\| ([-+ ]) +(?:\| [\d.]+±[^|]+){2}.*time_work\('(.+)'\)", report, re.M)
    marks = {"+": Verdict.REGRESSED, "-": Verdict.IMPROVED, " ": Verdict.SAME}
    verdicts = {trial: marks[mark] for mark, trial in rows}
    if verdicts.keys() != set(trials):
        sys.exit(f"asv did not time every trial at both commits:\n{report}")
    return verdicts


def _each_alone(timings: Timings, thresholds: Thresholds) -> list[Change]:
    changes = []
    for (case, metric), pairs in timings.items():
        # `compare` judges a GPU case's `time` too, and the two share the allowance for chance.
        rate = FALSE_DISCOVERY_RATE / (2 if metric == "device_time" else 1)
        own = replace(thresholds, false_discovery_rate=rate)
        judge = judge_gpu_timings if metric == "device_time" else judge_timings
        changes += judge({(case, metric): pairs}, own)
    return changes
