"""Measure hand-written asv methods: asv's own script times them, in forks of our server."""

import contextlib
import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tunewatch.core.asv_values import own_unit
from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import Status
from tunewatch.runners.job import Ending
from tunewatch.runners.server_process import scratch_folder
from tunewatch.runners.target import Target
from tunewatch.suite.discovery import ASV_SCRIPT
from tunewatch.suite.methods import Method, quantity_of, short_name
from tunewatch.suite.selection import Entry, Selection


class Reading(NamedTuple):
    """One run of a method, with the `result` and the `output` of asv's script."""

    outcome: Outcome
    result: Any
    output: str


def measure_methods(target: Target, selection: Selection) -> list[Record]:
    """Run each selected method for as many rounds as it asks for, and return the records."""
    methods = {
        entry: selection.methods[f"{entry.case.benchmark}.{entry.method}"]
        for entry in selection.entries
        if entry.method
    }
    known, last = len(target.run.records), dict.fromkeys(methods, Outcome(Status.OK))
    caches: dict[str, tuple[str, Outcome]] = {}
    with contextlib.ExitStack() as folders:
        for number in range(max((each.get("rounds", 1) for each in methods.values()), default=0)):
            for entry, method in methods.items():
                if number >= method.get("rounds", 1) or last[entry].status is not Status.OK:
                    continue
                target.run.progress.announce(_name(method, entry))
                if (key := method.get("setup_cache_key")) and key not in caches:
                    folder = folders.enter_context(scratch_folder())
                    caches[key] = folder, _set_up_cache(target, method, entry, folder)
                cwd, cached = caches[key] if key else (None, last[entry])
                if cached.status is not Status.OK:
                    last[entry] = target.keep(entry, datetime.now(UTC), cached).outcome
                    continue
                # Every round makes as many calls for a sample as the first one chose.
                earlier = last[entry].metrics.get(str(entry.method))
                attributes = earlier.details if earlier else {}
                last[entry] = measure_method(target, method, entry, attributes, cwd).outcome
    return target.run.records[known:]


def measure_method(
    target: Target,
    method: Method,
    entry: Entry,
    attributes: Mapping[str, object],
    cwd: str | None,
    profile: str = "None",
) -> Reading:
    """Run one case of a method, with `attributes` in place of its own, and keep its record."""
    with scratch_folder() as scratch, target.run.holding():
        started, file = datetime.now(UTC), Path(scratch, "result.json")
        arguments = [_name(method, entry), json.dumps(attributes), profile, str(file)]
        timeout = entry.timeout or target.run.config["default_benchmark_timeout"]
        ending = _run_script(target, "run", arguments, timeout, cwd)
        outcome, result = ending.outcome(), None
        if outcome.status is Status.OK:
            result = json.loads(file.read_bytes())
            outcome = _with_result(outcome, method, result)
    # An inherited method comes here only to be profiled, which says nothing of its speed.
    if quantity_of(method) is None:
        outcome = target.keep(entry, started, outcome).outcome
    return Reading(outcome, result, ending.output)


def _name(method: Method, entry: Entry) -> str:
    return f"{method['name']}-{entry.place}" if method["params"] else str(method["name"])


def _set_up_cache(target: Target, method: Method, entry: Entry, folder: str) -> Outcome:
    timeout = method.get("setup_cache_timeout") or target.run.timeout(entry)
    return _run_script(target, "setup_cache", [method["name"], "{}"], timeout, folder).outcome()


def _run_script(
    target: Target, mode: str, arguments: list[str], timeout: float, cwd: str | None
) -> Ending:
    argv = [ASV_SCRIPT, mode, target.suite, *arguments]
    job = {"argv": argv, "suite": target.suite, "packages": target.packages}
    return target.server.run("run_script", job, timeout, cwd)


def _with_result(outcome: Outcome, method: Method, result: Any) -> Outcome:
    name = short_name(method)
    sampled = isinstance(result, dict) and bool(result.get("samples"))
    values = result["samples"] if sampled else [result]
    if not all(isinstance(value, int | float) for value in values):
        return replace(outcome, absent={name: "its result is not a number"})
    if all(map(math.isnan, values)):
        return replace(outcome, status=Status.SKIPPED, reason=f"{name} skips this case")
    if not all(map(math.isfinite, values)):
        # One infinity makes `asv publish` grow without bound.
        return replace(outcome, status=Status.WRONG, reason=f"{name} is not finite")
    measurement = Measurement(
        statistics.median(values),
        own_unit(method["unit"]),
        samples=values if sampled else [],
        details={"number": result.get("number", 1)} if sampled else {},
        higher_is_better=bool(method.get("higher_is_better")),
    )
    return replace(outcome, metrics={name: measurement})
