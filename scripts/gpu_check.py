"""Check the GPU meters against published figures, and against the tools that people use instead.

    python scripts/gpu_check.py [memory] [steadiness] [speed]

All three take about nine minutes on an H100. The exit code is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tunewatch.core.device import choose_device
from tunewatch.core.errors import UsageError
from tunewatch.core.machine import this_machine

SUITES = Path(__file__).with_name("gpu_suites")
# Hugging Face's peak above Liger's, in MiB by sequence length, from Liger-Kernel's A100 data.
PUBLISHED_GAPS = {1024: 194, 2048: 410, 4096: 906, 8192: 1898}
GAP_TOLERANCE = 2
PROCESSES = 10
MOST_VARIATION = 0.005
LEAST_SPEED_UP = 4


def check_memory() -> bool:
    with project("ours") as folder:
        results = measure(folder, "PublishedStep", tier="smoke")
    peaks = {tuple(each["params"].values()): each["metrics"]["peak_memory"] for each in results}
    passed = True
    for seq, published in PUBLISHED_GAPS.items():
        gap = (peaks["huggingface", seq] - peaks["liger", seq]) / 2**20
        passed &= abs(gap - published) <= GAP_TOLERANCE
        print(f"sequence {seq}: Hugging Face above Liger by {gap:.1f} MiB, published {published}")
    return passed


def check_steadiness() -> bool:
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    with project("ours") as folder:
        for number in range(PROCESSES):
            print(f"run {number + 1} of {PROCESSES}", file=sys.stderr)
            for result in measure(folder, r"\.(Kernel|DoBench)\.", tier="standard"):
                metrics, kernel = result["metrics"], result["params"]["kernel"]
                if "track_median" in metrics:
                    values[kernel, "do_bench"].append(metrics["track_median"])
                else:
                    values[kernel, "device_time"].append(metrics["device_time"])
                    values[kernel, "time"].append(metrics["time"])
    passed = True
    for (kernel, method), series in sorted(values.items()):
        mean = statistics.fmean(series)
        variation, spread = statistics.stdev(series) / mean, (max(series) - min(series)) / mean
        passed &= method != "device_time" or variation <= MOST_VARIATION
        print(
            f"{kernel}, {method}: {statistics.median(series) * 1000:.4f} ms, "
            f"deviation {variation:.2%}, lowest to highest {spread:.2%}"
        )
    return passed


def check_speed() -> bool:
    """Both sides start with bytecode and the disk cache warm, and with no compiled kernel."""
    with project("ours") as folder:
        measure(folder, r"\.Kernel\..*RMSNorm", tier="smoke")
    with project("ours") as folder:
        ours = timed(folder, "asv", "run", "HEAD^!", "-b", r"\.Kernel\.")
    with project("handwritten") as folder:
        execute(folder, "asv", "machine", "--yes")
        theirs = timed(folder, "asv", "run", "-E", "existing", "--launch-method", "spawn")
    print(f"hand-written class under spawn: {theirs:.1f} s for both cases, three methods")
    print(f"tunewatch: {ours:.1f} s, thirteen methods; {theirs / ours:.1f} times sooner")
    return theirs / ours >= LEAST_SPEED_UP


@contextlib.contextmanager
def project(suite: str) -> Iterator[Path]:
    settings: dict[str, Any] = {"version": 1, "project": "check", "repo": ".", "branches": ["HEAD"]}
    settings |= {"default_benchmark_timeout": 600, "environment_type": "existing"}
    if suite == "ours":
        settings |= {"plugins": [".tunewatch.runners.asv_plugin"], "environment_type": "overlay"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(SUITES / suite, folder / "benchmarks")
        (folder / "asv.conf.json").write_text(json.dumps(settings))
        identity = ["-c", "user.name=check", "-c", "user.email=check@example.invalid"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add the cases"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
        yield folder


def measure(folder: Path, pattern: str, tier: str) -> list[dict[str, Any]]:
    output = execute(folder, "tunewatch", "run", "--json", "--tier", tier, "-b", pattern)
    results: list[dict[str, Any]] = json.loads(output)["results"]
    return results


def timed(folder: Path, *command: str) -> float:
    began = time.monotonic()
    execute(folder, *command)
    return time.monotonic() - began


def execute(folder: Path, module: str, *arguments: str) -> str:
    # asv keeps its machine file in the home folder, and drops PYTHONPATH from its children.
    variables = os.environ | {"HOME": str(folder), "TRITON_CACHE_DIR": str(folder / "triton")}
    if "existing" in arguments and "PYTHONPATH" in variables:
        variables["ASV_PYTHONPATH"] = variables["PYTHONPATH"]
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{module} {arguments[0]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def main() -> None:
    checks = {"memory": check_memory, "steadiness": check_steadiness, "speed": check_speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", default=list(checks))
    chosen = parser.parse_args().checks
    if unknown := set(chosen) - checks.keys():
        parser.error(f"there is no check {unknown.pop()!r}: choose from {', '.join(checks)}")
    try:
        print(this_machine(choose_device("cuda")))
    except UsageError as error:
        parser.error(str(error))
    missed = [name for name in chosen if not checks[name]()]
    if missed:
        sys.exit(f"Target missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
