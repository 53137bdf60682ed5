"""Hand-written asv benchmarks: asv runs them its own way, in forks of our server."""

import json
import logging
import math
import statistics
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asv import runner, util

from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.asv_plugin.suite import cases_of, quantity_of
from tunewatch.runners.target import Target


class ForkingSpawner(runner.Spawner):
    def __init__(self, env: Any, benchmarks: Any, target: Target) -> None:
        super().__init__(env, benchmarks.benchmark_dir)
        self._benchmarks = benchmarks
        self._target = target

    def run(
        self,
        name: str,
        params_str: str,
        profile_path: str,
        result_file_name: str,
        timeout: float,
        cwd: str,
    ) -> tuple[str, int]:
        script = [runner.BENCHMARK_RUN_SCRIPT, "run", self.benchmark_dir, name]
        arguments = {
            "argv": [*script, params_str, profile_path, result_file_name],
            "suite": self.benchmark_dir,
            "packages": self._target.packages,
        }
        # Under tunewatch's own commands, asv's log is off.
        if not logging.getLogger().isEnabledFor(logging.INFO):
            self._target.run.progress.announce(name)
        with self._target.run.holding():
            started = datetime.now(UTC)
            ending = self._target.server.run("run_script", arguments, timeout, cwd)
        outcome, result_file = ending.outcome(), Path(result_file_name)
        method_name, _, index = name.partition("-")
        method = self._benchmarks[method_name]
        if outcome.status is Status.OK:
            outcome = _with_result(outcome, method, json.loads(result_file.read_bytes()))
        if quantity_of(method) is None:
            case = cases_of(method)[int(index or 0)]
            outcome = self._target.keep(
                case, method["version"], started, outcome, method_name.rpartition(".")[2]
            )
        if outcome.status is Status.SKIPPED:
            result_file.write_text("NaN")
        output = (
            ending.output if outcome.status is Status.OK else f"{ending.output}{outcome.reason}"
        )
        return output, exit_code(outcome)


def exit_code(outcome: Outcome) -> int:
    if outcome.status is Status.TIMEOUT:
        return int(util.TIMEOUT_RETCODE)
    return int(outcome.status.broken)


def _with_result(outcome: Outcome, method: dict[str, Any], result: Any) -> Outcome:
    name = method["name"].rpartition(".")[2]
    sampled = isinstance(result, dict) and bool(result.get("samples"))
    values = result["samples"] if sampled else [result]
    if not all(isinstance(value, int | float) for value in values):
        return replace(outcome, absent={name: "its result is not a number"})
    if all(map(math.isnan, values)):
        return replace(outcome, status=Status.SKIPPED, reason=f"{name} skips this case")
    if not all(map(math.isfinite, values)):
        # One infinity makes `asv publish` grow without bound.
        return replace(outcome, status=Status.WRONG, reason=f"{name} is not finite")
    unit = "s" if method["unit"] == "seconds" else method["unit"]
    measurement = Measurement(
        statistics.median(values),
        unit,
        samples=values if sampled else [],
        higher_is_better=bool(method.get("higher_is_better")),
    )
    return replace(outcome, metrics={name: measurement})
