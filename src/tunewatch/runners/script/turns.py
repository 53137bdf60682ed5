"""Run a script on one side, or on two that take turns step by step."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.core.launch import Launch, Plan
from tunewatch.core.metric import INTERPRETED
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.runners.order import either_order
from tunewatch.runners.script.outcome import COUNTED, outcome_of
from tunewatch.runners.script.process import BEFORE_THE_MODEL, Reports, ScriptProcess, Setting

# One side's part in a run: where it runs, what it runs, and what is watched.
Part = tuple[Setting, Launch, Plan]
# Two steps are traced and the first only warms up, so fewer than this leave none to time.
_FEWEST_FOR_ALL = 4


def run_in_turns(parts: Sequence[Part], timeout: float) -> list[Reports]:
    """Run the sides, which import at the same time and then never work at the same time.

    If two models would not fit, the side that began finishes before the other makes its model.
    """
    with contextlib.ExitStack() as running:
        runs = []
        for part in parts:
            runs.append(ScriptProcess(*part, timeout))
            running.callback(runs[-1].close)
        for run in runs:
            run.advance(BEFORE_THE_MODEL)
        end = 1 + max(launch.steps for _, launch, _ in parts)
        for turn in range(1, end + 1):
            for run in (runs[side] for side in either_order(len(runs))):
                run.advance(turn)
                if turn == 1 and not run.has_room:
                    run.advance(end)
                if len(runs) > 1:
                    run.freeze()
    return [run.reports for run in runs]


def outcomes_in_turns(parts: Sequence[Part], timeout: float) -> list[Outcome]:
    """Run the sides. One that fails is tried again alone, as the other may have been in its way."""
    outcomes = []
    for part, reports in zip(parts, run_in_turns(parts, timeout), strict=True):
        outcome = outcome_of(reports, part[1].steps, timeout)
        if len(parts) > 1 and outcome.status in (
            Status.FAILED,
            Status.OUT_OF_MEMORY,
            Status.TIMEOUT,
        ):
            (outcome,) = outcomes_in_turns([part], timeout)
        outcomes.append(outcome)
    return outcomes


def measure_in_turns(parts: Sequence[Part], timeout: float) -> list[Outcome]:
    """Take every metric. A script that ends before its traced steps runs again for those."""
    outcomes = outcomes_in_turns(
        [
            _tracing(part, part[1].steps if part[1].steps >= _FEWEST_FOR_ALL else 0)
            for part in parts
        ],
        timeout,
    )
    short = [
        side
        for side, outcome in enumerate(outcomes)
        if outcome.observation and not _FEWEST_FOR_ALL <= parts[side][1].steps == steps_of(outcome)
    ]
    if short:
        again = [_tracing(parts[side], steps_of(outcomes[side])) for side in short]
        for side, counted in zip(short, outcomes_in_turns(again, timeout), strict=True):
            outcomes[side] = _with_counts(outcomes[side], counted)
    return outcomes


def steps_of(outcome: Outcome) -> int:
    return int(outcome.figures.get("steps", 0))


def _tracing(part: Part, last: int) -> Part:
    setting, launch, plan = part
    return setting, launch, replace(plan, traced=last)


def _with_counts(timed: Outcome, counted: Outcome) -> Outcome:
    if not (timed.observation and counted.observation):
        return counted
    absent = {name: why for name, why in counted.absent.items() if why == INTERPRETED}
    metrics = timed.metrics | {n: each for n, each in counted.metrics.items() if n in COUNTED}
    metrics = {name: each for name, each in metrics.items() if name not in absent}
    absent |= {
        name: why for name, why in (timed.absent | counted.absent).items() if name not in metrics
    }
    observation = timed.observation | {"rounding_error": counted.observation["rounding_error"]}
    return replace(timed, metrics=metrics, absent=absent, observation=observation)
