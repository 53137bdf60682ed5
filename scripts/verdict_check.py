"""Measure what verdicts cost, what they catch, and how often they raise a false alarm.

    python scripts/verdict_check.py planted
    python scripts/verdict_check.py equal [--trials 100]
    python scripts/verdict_check.py budget
    python scripts/verdict_check.py untouched peft==0.21.3 '^(kernels|encoder|generation)'
    python scripts/verdict_check.py night peft==0.21.3 [--narrow]

`untouched` compares that release with the installed one, on cases that do not use it. `night` takes
the release as installed, so that the newest one is new. These two and `budget` use the built-in
benchmarks, in the device's own tier. The exit code is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import planted_package
from planted_package import FAULTS, HARMLESS, HIDDEN
from scratch import WITH_PLUGIN, Scratch, files_of, scratch_project

from tunewatch.core.case import Case
from tunewatch.core.device import choose_device
from tunewatch.core.machine import this_machine
from tunewatch.runners.project import open_project
from tunewatch.runners.run import Options
from tunewatch.stacks.installer import Installer
from tunewatch.stacks.sides import Side
from tunewatch.suite.config import find_config
from tunewatch.tracking.compare import compare
from tunewatch.tracking.findings import Limits

ROOT = Path(__file__).parents[1]
MOST_PLAIN_RUNS = 2.5
MOST_NIGHT_SECONDS = {"cpu": 360, "cuda": 300}
NOT_WIDE = r"^(encoder|generation|kernels|lora|quantization)\."
TRIALS_AN_IMPORT = 20
BUDGETS = (1, 5, 20, 60)
EQUAL_CASES = """
import tunewatch

class Equal(tunewatch.Benchmark):
    param_names = ["kind"]
    params = [["training", "compiled"]]

    def build(self, kind):
        import torch

        layers = [torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)]
        model = torch.nn.Sequential(*layers).to(self.device)
        x = torch.randn(64, 256, device=self.device)
        optimizer = torch.optim.AdamW(model.parameters())
        forward = torch.compile(model, backend="eager") if kind == "compiled" else model

        def run():
            loss = forward(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return tunewatch.Step(run, reset=optimizer.zero_grad)
"""
WITH_TORCH = WITH_PLUGIN | {"tunewatch": {"preload": ["torch", "torch._dynamo"]}}


def timed_json(
    project: Scratch, *command: str, progress: bool = False
) -> tuple[dict[str, Any], float]:
    began = time.monotonic()
    printed = project.execute("tunewatch", *command, "--json", check=False, progress=progress)
    return json.loads(printed), time.monotonic() - began


def built_in(**settings: object) -> contextlib.AbstractContextManager[Scratch]:
    files = files_of(ROOT / "benchmarks", "benchmarks")
    files |= files_of(ROOT / "src/tunewatch_subjects", "src/tunewatch_subjects")
    settings |= {"subjects": ["tunewatch_subjects"]}
    return scratch_project(files, WITH_PLUGIN | {"tunewatch": settings})


def check_planted(_: argparse.Namespace) -> bool:
    with scratch_project({}, WITH_TORCH) as project:
        for is_new in (False, True):
            planted_package.write_side(project.folder, is_new)
            project.commit_all()
        found, seconds = timed_json(project, "compare", "commit=HEAD~1", "commit=HEAD")
    cases = {case["params"]["change"]: case for case in found["cases"]}
    for name, case in cases.items():
        print(f"{name}: {case['conclusion']} ({case['reason']})")
    harmful = {*FAULTS, *HIDDEN} - (set() if found["machine"]["gpu"] else {"triton_kernel"})
    caught = {name for name in harmful if cases[name]["conclusion"] in ("worse", "changed")}
    same = {name for name in HARMLESS if cases[name]["conclusion"] == "same"}
    print(f"{len(caught)} of {len(harmful)} caught, {len(same)} of {len(HARMLESS)} harmless ones")
    print(f"left the same, in {seconds:.0f} s")
    return caught == harmful and same == set(HARMLESS)


def check_equal(chosen: argparse.Namespace) -> bool:
    """Compare equal sides on one timed case at a time. Twenty trials share a project."""
    verdicts: Counter[tuple[str, str]] = Counter()
    with scratch_project({"benchmarks/cases.py": EQUAL_CASES}, WITH_TORCH) as scratch:
        for first in range(0, chosen.trials, TRIALS_AN_IMPORT):
            with open_project(find_config(scratch.folder), Options(save=False)) as project:
                selection = project.select([])
                for trial in range(first, min(first + TRIALS_AN_IMPORT, chosen.trials)):
                    one = selection.narrowed([selection.entries[trial % len(selection.entries)]])
                    rows = compare(project, Side(), Side(), one, Limits(time_all=True)).changes
                    verdicts.update((row.metric, row.verdict.value) for row in rows)
                    print(f"{trial + 1}: {Counter(row.verdict.value for row in rows)}", flush=True)
    for (metric, verdict), count in sorted(verdicts.items()):
        print(f"{metric}: {count} {verdict}")
    return {verdict for _, verdict in verdicts} <= {"same", "inconclusive"}


def check_budget(_: argparse.Namespace) -> bool:
    is_kept = True
    with built_in() as project:
        for budget in BUDGETS:
            command = ("compare", "installed", "installed", "--time-all", f"--budget={budget}s")
            found, seconds = timed_json(project, *command)
            print(f"a budget of {budget} s: {seconds:.1f} s, and {found['stopped']}", flush=True)
            is_kept &= seconds <= budget + max(5, budget / 10)
    return is_kept


def check_untouched(chosen: argparse.Namespace) -> bool:
    pin, pattern = chosen.words
    with built_in() as project:
        # This fills the compilers' caches and builds the overlay, for both commands.
        timed_json(project, "run", "-b", pattern, "--with", pin)
        plain, plain_seconds = timed_json(project, "run", "-b", pattern)
        found, seconds = timed_json(project, "compare", pin, "installed", "-b", pattern)
    timed = {repr([row["benchmark"], row["params"]]) for row in found["changes"] if row["pairs"]}
    print(
        f"{len(plain['results'])} cases: {plain_seconds:.0f} s to run, {seconds:.0f} s to compare"
    )
    print(f"That is {seconds / plain_seconds:.2f} times as long, with {len(timed)} cases timed.")
    return seconds <= MOST_PLAIN_RUNS * plain_seconds


def check_night(chosen: argparse.Namespace) -> bool:
    (pin,) = chosen.words
    package, device = pin.partition("==")[0], choose_device(None).kind
    patterns = ["-b", NOT_WIDE] if chosen.narrow else []
    with built_in(track=[package]) as project:
        Installer().install([pin], folder := project.folder / ".asv/installed", "--no-deps")
        paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        night, seconds = timed_json(project, "nightly", *patterns, progress=True)
    (advice,) = (each for each in night["advice"] if each["target"] == package)
    times = [row for row in night["changes"] if row["metric"] in ("time", "device_time")]
    undecided = sum(row["verdict"] == "inconclusive" for row in times)
    for row in (row for row in night["changes"] if row["verdict"] != "same"):
        case = Case(row["benchmark"], row["params"])
        found = row["interval"] or row["reason"]
        print(f"{row['metric']} {row['verdict']}, {found}, {row['pairs']} pairs: {case}")
    print(f"{package}: {advice['decision']}, {advice['candidate'] or advice['version']}")
    print(f"{advice['reason']}\n{seconds:.0f} s for {len(night['cases'])} cases")
    print(f"{undecided} of {len(times)} times are inconclusive")
    pairs = [row["pairs"] for row in times if row["metric"] == "time" and row["pairs"]]
    print(f"{len(pairs)} cases were timed, in {sum(pairs)} pairs")
    print(dict(Counter(case["conclusion"] for case in night["cases"])))
    return bool(times) and seconds <= MOST_NIGHT_SECONDS[device]


CHECKS = {
    "planted": check_planted,
    "equal": check_equal,
    "budget": check_budget,
    "untouched": check_untouched,
    "night": check_night,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("words", nargs="*", help="the release, and for untouched a pattern")
    parser.add_argument("--trials", type=int, default=100, help="of equal sides")
    parser.add_argument("--narrow", action="store_true", help="a night without the wide classes")
    chosen = parser.parse_args()
    if len(chosen.words) != (wanted := {"untouched": 2, "night": 1}.get(chosen.check, 0)):
        parser.error(f"{chosen.check} takes {wanted} more words")
    print(this_machine(choose_device(None)))
    if not CHECKS[chosen.check](chosen):
        sys.exit(f"Target missed: {chosen.check}")


if __name__ == "__main__":
    main()
