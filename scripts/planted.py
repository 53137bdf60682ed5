"""Trials on a project whose last three commits are a base, equal code, and slower code.

Each trial is one case of a comparison, with its own pairs of processes.
"""

import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Mapping

from scratch import Scratch

from tunewatch.core.change import Change, Verdict
from tunewatch.tracking.findings import Findings

BASE = "HEAD~2"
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
    scratch: Scratch, kind: str, trials: int, metric: str, cases: str
) -> list[Change]:
    """Run `tunewatch compare` on these `cases` until there are enough verdicts on the metric."""
    began, changes = time.monotonic(), list[Change]()
    sides = f"commit={BASE}", f"commit={KINDS[kind]}"
    while len(changes) < trials:
        command = ("tunewatch", "compare", *sides, "-b", cases, "--time-all", "--json")
        found = Findings.from_json(
            json.loads(scratch.execute(*command, check=False, progress=True))
        )
        rows = [row for row in found.changes if row.metric == metric and row.pairs]
        if len(rows) < len(found.cases):
            sys.exit("A trial gave no verdict")
        changes += rows
    print(f"tunewatch, {kind}: {describe(changes)}", end="")
    print(f", {(time.monotonic() - began) / len(changes):.0f} s a trial", flush=True)
    return changes


def describe(changes: list[Change]) -> str:
    counts = Counter(each.verdict for each in changes).most_common()
    return (
        f"{', '.join(f'{count} {verdict}' for verdict, count in counts)}; median ratio "
        f"{statistics.median(each.ratio or 0 for each in changes):.4f}, "
        f"{statistics.fmean(each.pairs for each in changes):.1f} pairs, "
        f"{sum(each.crowded for each in changes)} on crowded cores"
    )


def caught_and_false(by_kind: Mapping[str, list[Change]]) -> tuple[float, float]:
    """Return the shares of slowdowns that were caught, and of equal trials that raised alarms."""
    missed = [each.verdict is not Verdict.REGRESSED for each in by_kind.get("slower", ())]
    alarms = [each.verdict.is_change for each in by_kind.get("equal", ())]
    return 1 - statistics.fmean(missed or [0]), statistics.fmean(alarms or [0])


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
