"""Check the wide classes.

    python scripts/breadth_check.py breaches
    python scripts/breadth_check.py cases PATTERN
    python scripts/breadth_check.py releases [PATTERN]

`breaches` checks each equivalence on a healthy stack and with its bug planted: in fp32 on a CPU,
and in bf16 on a GPU. `cases` counts the built-in cases that match, several at once, or runs them
if they are scripts, and lists those that do not end `ok`. `releases` runs the wide classes on
releases with known faults. The exit code is 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from scratch import WITH_PLUGIN, scratch_project
from verdict_check import built_in

from tunewatch.core.case import Case
from tunewatch.core.device import choose_device
from tunewatch.core.machine import this_machine
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.counting import counting_task
from tunewatch.runners.lanes import lanes_of, run_in_lanes
from tunewatch.runners.project import open_project
from tunewatch.runners.run import Options
from tunewatch.runners.script.measuring import measure_script
from tunewatch.suite.config import find_config

BREACHES = (Path(__file__).parent / "planted_breaches.py").read_text()
_OF_2025 = "transformers==4.57.6,peft==0.17.1,accelerate==1.10.1,datasets==4.0.0"
# These are the old and the new release, what both sides have besides, and the classes to compare.
CHANGES = [
    ("transformers", "4.45.2", "4.47.0", "peft==0.13.2,accelerate==1.10.1", "trainer-full"),
    ("trl", "0.19.1", "0.20.0", _OF_2025, "sft-int8"),
    ("trl", "0.21.0", "0.22.2", _OF_2025, "sft-full"),
    (
        "transformers",
        "4.57.6",
        "5.0.0",
        "peft==0.18.1,accelerate==1.10.1,kernels==0.12.3",
        "trainer-full",
    ),
    (
        "transformers",
        "4.57.6",
        "5.0.0",
        "peft==0.18.1,accelerate==1.10.1,kernels==0.12.3",
        "ExpertCheckpoints.*nf4",
    ),
    ("accelerate", "0.24.1", "0.25.0", "transformers==4.37.2,peft==0.8.2", "accelerate-full"),
    ("transformers", "4.37.2", "4.38.2", "peft==0.8.2,accelerate==0.24.1", "accelerate-full"),
]


def outcomes_of(folder: Path, *patterns: str) -> Iterator[tuple[Case, Outcome]]:
    """Count the cases, as many at once as a comparison would, and then run each script."""
    with open_project(find_config(folder), Options(save=False)) as opened:
        entries, targets = opened.select(patterns).entries, [opened.first_target()]
        tasks = deque(counting_task(targets, entry) for entry in entries if not entry.is_script)
        for task, (done,) in run_in_lanes(lanes_of(targets, len(entries)), tasks):
            yield task.entry.case, done.outcome
        for entry in entries:
            if entry.is_script:
                yield entry.case, measure_script(targets, entry)[0].outcome


def check_breaches(_: argparse.Namespace) -> bool:
    with scratch_project({"benchmarks/planted.py": BREACHES}, WITH_PLUGIN) as project:
        found = {
            tuple(case.params.values()): outcome for case, outcome in outcomes_of(project.folder)
        }
    for pair in dict.fromkeys(pair for pair, _ in found):
        healthy, planted = (_describe(found[pair, is_planted]) for is_planted in (False, True))
        print(f"{pair}: healthy {healthy}; planted {planted}")
    return all(
        outcome.status is (Status.WRONG if is_planted else Status.OK)
        for (_, is_planted), outcome in found.items()
    )


def check_cases(chosen: argparse.Namespace) -> bool:
    began, statuses = time.monotonic(), Counter[str]()
    with built_in() as project:
        for case, outcome in outcomes_of(project.folder, *chosen.patterns):
            statuses[outcome.status.value] += 1
            seconds = sum(outcome.stages.values())
            print(
                f"{case}: {_describe(outcome)}, {seconds:.0f} s {outcome.reason or ''}", flush=True
            )
    print(f"{statuses.total()} cases in {time.monotonic() - began:.0f} s: {dict(statuses)}")
    return statuses.total() == statuses["ok"] + statuses["skipped"]


def check_releases(chosen: argparse.Namespace) -> bool:
    flagged, wanted = 0, [row for row in CHANGES if re.search("|".join(chosen.patterns), row[-1])]
    with built_in() as project:
        for package, old, new, others, pattern in wanted:
            sides = (f"{package}=={version},{others}" for version in (old, new))
            options = ("-b", rf"^recipes\.(?!Scripts).*{pattern}|^recipes\.{pattern}", "--json")
            printed = project.execute("tunewatch", "compare", *sides, *options, check=False)
            (case,) = json.loads(printed)["cases"]
            flagged += case["conclusion"] in ("worse", "changed") or case["small_price"] is False
            print(
                f"{package} {old} to {new}, {pattern}: {case['conclusion']} ({case['reason']})",
                flush=True,
            )
    return 0 < flagged == len(wanted)


def _describe(outcome: Outcome) -> str:
    error = outcome.metrics.get("error")
    if outcome.status is Status.FAILED:
        return f"failed ({' '.join(outcome.last_lines[-3:])})"
    return f"{outcome.status} ({error.value:.2g})" if error else outcome.status.value


CHECKS = {"breaches": check_breaches, "cases": check_cases, "releases": check_releases}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("patterns", nargs="*", help="of the cases")
    chosen = parser.parse_args()
    print(this_machine(choose_device(None)))
    if not CHECKS[chosen.check](chosen):
        sys.exit(f"Target missed: {chosen.check}")


if __name__ == "__main__":
    main()
