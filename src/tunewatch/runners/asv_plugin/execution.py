"""Measure each case once, and answer all of its asv methods from that one record."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from asv import runner
from asv.console import log
from asv.environment import ExistingEnvironment
from asv.results import Results

from tunewatch.core.asv_values import asv_value
from tunewatch.core.case import Case
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.core.subject import Subject
from tunewatch.runners import git
from tunewatch.runners.asv_plugin.environment import OverlayEnvironment, repo_of
from tunewatch.runners.asv_plugin.plain import ForkingSpawner, exit_code
from tunewatch.runners.asv_plugin.suite import (
    Entry,
    Method,
    cases_of,
    entries,
    quantity_of,
    selected_cases,
)
from tunewatch.runners.run import Run
from tunewatch.runners.target import Stack, Target

Measured = dict[Case, tuple[Outcome, str]]


def run_benchmarks(run: Run, benchmarks: Any, env: Any, results: Any = None, **options: Any) -> Any:
    """Stands in for `asv.runner.run_benchmarks`, and takes its options."""
    is_this_python = isinstance(env, ExistingEnvironment) and env._executable == sys.executable
    if not (isinstance(env, OverlayEnvironment) or is_this_python):
        return runner.run_benchmarks(benchmarks, env, results, **options)
    results = results or Results.unnamed()
    target = target_for(run, benchmarks._conf, env, results.commit_hash)
    return run_on_target(target, benchmarks, env, results, **options)


def run_on_target(target: Target, benchmarks: Any, env: Any, results: Any, **options: Any) -> Any:
    # cProfile has to see the step itself, so asv calls the timed method.
    profiled = "time_step" if options.get("profile") else None
    inherited = {
        name
        for name, method in benchmarks.items()
        if quantity_of(method) and name.rpartition(".")[2] != profiled
    }
    if inherited:
        ours = benchmarks.filter_out(benchmarks.keys() - inherited)
        _run_inherited(target, ours, results, options)
    if others := benchmarks.filter_out(inherited):
        spawner = ForkingSpawner(env, others, target)
        with mock.patch.object(runner, "get_spawner", return_value=spawner):
            runner.run_benchmarks(others, env, results, **options)
    return results


def begin_importing(run: Run, conf: Any, env: Any, commit: str | None) -> None:
    """Start on the first commit's imports while asv is still discovering benchmarks."""
    if isinstance(env, OverlayEnvironment):
        target_for(run, conf, env, commit).server.begin_importing()


def target_for(run: Run, conf: Any, env: Any, commit: str | None, role: str = "") -> Target:
    """Without a commit, the working tree is measured. Each `role` has a server of its own."""
    repo = repo_of(conf) if commit else None
    if isinstance(env, OverlayEnvironment):
        env.create()
        env.install_project(conf, repo, commit)
        overlay, subject = env.overlay, env.subject
        key = (role, overlay.folder, repr(env.env_vars))
        server = run.server_for(key, overlay.python, env.variables(os.environ))
        stack = Stack(
            env.pins,
            env.all_pins,
            overlay.installed,
            overlay.digest,
            overlay.problem,
            overlay.site_packages,
        )
    else:
        server = run.server_for(env.name, Path(sys.executable), os.environ | env.env_vars)
        subject, stack = Subject(), Stack()
    server.switch_to(subject, env._global_env_vars)
    if repo is not None and commit is not None:
        source = replace(git.describe_commit(Path(repo._path), commit), commit=commit)
    else:
        source = git.describe_working_tree(Path(conf.repo), subject) if conf.repo else Source()
    return Target(run, server, Path(conf.benchmark_dir).absolute(), source, stack, env.env_vars)


def _run_inherited(target: Target, benchmarks: Any, results: Any, options: dict[str, Any]) -> None:
    attributes = options.get("extra_params") or {}
    rounds = 1 if options.get("quick") else int(attributes.get("rounds", 1))
    if options.get("quick"):
        attributes = attributes | {"repeat": 1, "warmup_time": 0}
    append = bool(options.get("append_samples"))
    # asv counts rounds down, and may hand them out one at a time to interleave commits.
    for number in reversed(options.get("run_rounds") or range(1, rounds + 1)):
        if number > rounds:
            for name in benchmarks:
                log.step()
                # The next round is told to append, and must not find an earlier run's samples.
                if not append and name in results.get_result_keys(benchmarks):
                    results.remove_samples(name, benchmarks.benchmark_selection.get(name))
            continue
        started = datetime.now(UTC)
        measured = measure_entries(target, benchmarks._conf, entries(benchmarks), attributes)
        share = (datetime.now(UTC) - started).total_seconds() / len(benchmarks)
        for name, method in sorted(benchmarks.items()):
            result = _result(benchmarks, method, measured)
            results.add_result(
                method,
                result,
                selected_idx=benchmarks.benchmark_selection.get(name),
                started_at=started,
                duration=share,
                record_samples=number > 1 or options.get("record_samples", False),
                append_samples=append,
            )
            log.step()
            if number == 1 and not all(value != value for value in result.result):
                _log_result(results, method)
        if options.get("show_stderr"):
            _log_output(measured)
        append = True


def measure_entries(
    target: Target, conf: Any, todo: list[Entry], attributes: dict[str, Any]
) -> Measured:
    """`attributes` are those of asv's `-a` option."""
    effort, progress = _effort(target.run.effort, attributes), target.run.progress
    log.flush()
    if attempt := target.run.attempt:
        attempt.begin()
    measured: Measured = {}
    for entry in todo:
        if record := target.earlier_record(entry.case, entry.version, entry.leave_out):
            target.run.records.append(record)
            measured[entry.case] = record.outcome, ""
    if measured and not target.run.options.resume:
        progress.say(f"Going on from an unfinished run, which had measured {len(measured)}.")
    left = [entry for entry in todo if entry.case not in measured]
    progress.begin_batch([entry.case for entry in left])

    def measure(on: Target, entry: Entry) -> tuple[Outcome, str]:
        target.run.cool_down()
        limit = attributes.get("timeout") or (
            (entry.timeout or conf.default_benchmark_timeout) + target.run.time_asked_for
        )
        own = replace(effort, leave_out=entry.leave_out)
        return on.measure(entry.case, entry.version, own, limit)

    if len(left) > 1 and target.run.spares:
        for entry, result in _on_every_device(target, left, measure):
            progress.start(entry.case)
            progress.finish(entry.case, result[0])
            measured[entry.case] = result
    elif left:
        target.server.import_stack()
        for entry in left:
            progress.start(entry.case)
            measured[entry.case] = outcome, _ = measure(target, entry)
            progress.finish(entry.case, outcome)
    _put_in_order(target.run.records, todo)
    return measured


def _on_every_device(
    target: Target, todo: list[Entry], measure: Callable[[Target, Entry], tuple[Outcome, str]]
) -> Iterator[tuple[Entry, tuple[Outcome, str]]]:
    """In the order in which they finish. Each device takes the next case when it is free."""
    targets = [target, *map(target.on, target.run.spares[: len(todo) - 1])]
    for each in targets:
        each.server.begin_importing()
    waiting = todo[::-1]
    running: dict[futures.Future[tuple[Outcome, str]], tuple[Target, Entry]] = {}
    while waiting or running:
        while waiting and targets:
            free, entry = targets.pop(), waiting.pop()
            running[target.run.threads.submit(measure, free, entry)] = free, entry
        for done in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
            free, entry = running.pop(done)
            targets.append(free)
            yield entry, done.result()


def _put_in_order(records: list[Record], todo: list[Entry]) -> None:
    """The last ones, which are those of `todo`."""
    place, first = {entry.case: n for n, entry in enumerate(todo)}, len(records) - len(todo)
    records[first:] = sorted(records[first:], key=lambda record: place[record.case])


def _effort(effort: Effort, attributes: dict[str, Any]) -> Effort:
    repeat = attributes.get("repeat")
    if isinstance(repeat, tuple):
        least, most, budget = repeat
        effort = replace(
            effort, min_samples=least, min_if_precise=least, max_samples=most, budget=budget
        )
    elif repeat:
        effort = replace(effort, min_samples=repeat, max_samples=repeat)
    if attributes.get("warmup_time", -1) >= 0:
        effort = replace(effort, warmup=attributes["warmup_time"])
    return effort


def _result(benchmarks: Any, method: Method, measured: Measured) -> Any:
    count = len(cases_of(method))
    values: list[object] = [math.nan] * count
    samples: list[object] = [None] * count
    numbers: list[object] = [None] * count
    reasons, code = [], 0
    for index, case in selected_cases(benchmarks, method):
        outcome, _ = measured[case]
        values[index] = value = asv_value(outcome, str(quantity_of(method)))
        if isinstance(value, dict):
            values[index], samples[index], numbers[index] = True, value["samples"], value["number"]
        if outcome.status is not Status.OK:
            reasons.append(f"{case}: {outcome.status}: {outcome.reason}")
        code = exit_code(outcome) or code
    return runner.BenchmarkResult(values, samples, numbers, code, "\n".join(reasons), None)


def _log_result(results: Any, method: Method) -> None:
    with log.indent():
        log.info(method["name"], reserve_space=True)
        runner.log_benchmark_result(results, method)


def _log_output(measured: Measured) -> None:
    for case, (outcome, output) in measured.items():
        if said := "\n".join(dict.fromkeys(filter(None, [output.strip(), outcome.log.strip()]))):
            log.error(f"{case}:\n{said}")
