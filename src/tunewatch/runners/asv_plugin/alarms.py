"""Keep asv from raising alarms that the numbers cannot carry."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

from asv.commands import compare, continuous
from asv.commands.run import Run as RunCommand
from asv.console import log

from tunewatch.core.case import Case
from tunewatch.core.record import Outcome
from tunewatch.runners.asv_plugin import execution, suite
from tunewatch.runners.confirmation import Times, changed, confirm
from tunewatch.runners.run import Run
from tunewatch.stacks.pins import labels

# The host's RSS is mostly imports, and the other two are single readings.
_ADVISORY = r".*\.(peakmem_host|track_first_call_time|track_energy)([(@]|$)"


def exempt_from_regressions_page(conf: Any) -> None:
    conf.regressions_first_commits = {**conf.regressions_first_commits, _ADVISORY: None}


@contextlib.contextmanager
def insignificant(rows: set[str]) -> Iterator[None]:
    """Have asv's comparisons mark the advisory metrics, and the named rows, with "~"."""
    unroll = compare.unroll_result

    def unroll_result(*arguments: Any) -> Iterator[Any]:
        for row, value, stats, samples in unroll(*arguments):
            if value is not None and (row in rows or re.match(_ADVISORY, row)):
                quartiles = stats or {"q_25": value, "q_75": value}
                stats = quartiles | {"ci_99_a": -math.inf, "ci_99_b": math.inf, "repeat": 0}
                samples = None
            yield row, value, stats, samples

    with mock.patch.object(compare, "unroll_result", unroll_result):
        yield


@contextlib.contextmanager
def confirming(run: Run, factor: float, rounds: int) -> Iterator[None]:
    """In `asv continuous`, let only those changes of `time` stand that repeat."""
    unconfirmed: set[str] = set()

    def run_and_confirm(conf: Any, **options: Any) -> Any:
        failure = RunCommand.run(conf, **options)
        if not failure:
            unconfirmed.update(_unconfirmed_rows(run, options, factor, rounds))
        return failure

    with mock.patch.object(continuous, "Run", run=run_and_confirm), insignificant(unconfirmed):
        yield


def _unconfirmed_rows(run: Run, options: dict[str, Any], factor: float, rounds: int) -> set[str]:
    benchmarks = options["_returns"]["benchmarks"]
    timed = [method for method in benchmarks.values() if suite.quantity_of(method) == "time"]
    entries = {entry.case: entry for entry in suite.entries(benchmarks) if not entry.hand_written}
    shown = {case for method in timed for _, case in suite.selected_cases(benchmarks, method)}
    first_records = [record for record in run.records if record.case in shown]
    head, base = options["range_spec"]

    def measure(env: Any, commit: str, cases: list[Case]) -> Times:
        run.progress.announce(f"{commit[:8]} again, to confirm a change of time")
        target = execution.target_for(run, benchmarks._conf, env, commit)
        measured = execution.measure_entries(
            target, benchmarks._conf, [entries[case] for case in cases], options["attribute"] or {}
        )
        return _times({case: outcome for case, (outcome, _) in measured.items()})

    def first_times(env: Any, commit: str) -> Times:
        wanted = (commit, labels(getattr(env, "pins", [])), env.env_vars)
        return _times(
            {
                record.case: record.outcome
                for record in first_records
                if (record.source.commit, record.pins, record.variables) == wanted
            }
        )

    suspected: set[Case] = set()
    confirmed: set[Case] = set()
    log.flush()
    for env in options["_returns"]["environments"]:
        suspects = changed(first_times(env, base), first_times(env, head), factor)
        suspected.update(suspects)
        sides = [functools.partial(measure, env, commit) for commit in (base, head)]
        confirmed |= confirm(suspects, sides[0], sides[1], factor, rounds)
    for case in sorted(suspected - confirmed, key=str):
        log.info(f"The change of time did not repeat for {case}")
    return {
        row
        for method in timed
        for row, case in zip(suite.row_names(method), suite.cases_of(method), strict=True)
        if case in suspected - confirmed
    }


def _times(outcomes: dict[Case, Outcome]) -> Times:
    return {
        case: outcome.metrics["time"].value
        for case, outcome in outcomes.items()
        if "time" in outcome.metrics
    }
