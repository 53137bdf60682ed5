"""Find the benchmark methods of a suite, with errors that name their cause."""

import json
import math
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from asv.benchmarks import Benchmarks
from asv.runner import BENCHMARK_RUN_SCRIPT

from tunewatch.core.errors import UsageError
from tunewatch.core.processes import run_program
from tunewatch.core.scratch import scratch_folder
from tunewatch.suite.config import Config
from tunewatch.suite.errors import as_usage_errors
from tunewatch.suite.methods import Method, owner_of
from tunewatch.suite.overrides import MAX_CASES

# asv discovers and runs hand-written methods through this program.
ASV_SCRIPT: str = BENCHMARK_RUN_SCRIPT


def discover(
    config: Config, pythons: Iterable[tuple[Path, Mapping[str, str]]]
) -> dict[str, Method]:
    """Return the methods by name, from the first of `pythons` that can import the suite.

    Each interpreter comes with its environment variables.
    """
    suite, shown = config.folder("benchmark_dir"), config["benchmark_dir"]
    if not (suite / "__init__.py").is_file():
        raise UsageError(
            f"{shown} is not a package: give it an __init__.py, "
            'or correct "benchmark_dir" in asv.conf.json'
        )
    with as_usage_errors():
        Benchmarks.check_tree(str(suite))
    failures = []
    for python, variables in pythons:
        with scratch_folder() as scratch:
            listing = Path(scratch, "methods.json")
            try:
                run_program(
                    [python, ASV_SCRIPT, "discover", suite, listing],
                    cwd=scratch,
                    env=variables,
                    timeout=config["install_timeout"],
                ).check_returncode()
                return _checked(json.loads(listing.read_bytes()))
            except subprocess.CalledProcessError as error:
                failures.append(error.stderr)
            except subprocess.TimeoutExpired:
                failures.append("it hung")
            except (FileNotFoundError, json.JSONDecodeError):
                failures.append("it ended the process")
    places = re.findall(rf'File "{re.escape(str(suite))}/(.+?)", line (\d+)', failures[0])
    where = "{}, line {}".format(*places[-1]) if places else shown
    cause = (failures[0].strip() or "it crashed").splitlines()[-1]
    raise UsageError(
        f"{where} does not import ({cause}): mend it, and keep heavy imports inside `build`"
    )


def _checked(methods: list[Method]) -> dict[str, Method]:
    """Refuse a class with too many cases, before anything spells them all out."""
    for method in methods:
        if (count := math.prod(map(len, method["params"]))) > MAX_CASES:
            raise UsageError(
                f"{owner_of(method)} declares {count:,} cases, over the limit of "
                f"{MAX_CASES:,}: shorten its lists"
            )
    return {method["name"]: method for method in methods}
