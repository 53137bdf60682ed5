"""Run a script on one side, or on two that take turns step by step."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tunewatch.core.launch import WITH_THE_PROFILER, Extent
from tunewatch.core.metric import INTERPRETED
from tunewatch.core.record import Outcome
from tunewatch.core.status import TRANSIENT
from tunewatch.harness.stages import Stages
from tunewatch.runners.crowding import Crowding
from tunewatch.runners.progress import show_step
from tunewatch.runners.script.outcome import COUNTED, outcome_of
from tunewatch.runners.script.process import Part, Reports, ScriptProcess, close_all
from tunewatch.runners.script.standby import Standby
from tunewatch.runners.turns import between, either_order

# One run gives every metric from this many steps on: one warms up, one is timed, two are profiled.
_STEPS_FOR_ALL_METRICS = 4
# After the watched steps, timing goes on for this share of the script's start-up time.
_SHARE_OF_START = 0.5
# Timing goes on for at least this long, which evens out the scheduler's stalls of milliseconds.
_LEAST_LATER_SECONDS = 2.0
# It also lasts for this many turns of each side, as a few long turns do not cancel a host's drift.
_LEAST_LATER_TURNS = 16
# A turn of quick steps lasts this long, as threads take some milliseconds to settle after a freeze.
_LATER_TURN_SECONDS = 0.04
# A DataLoader's workers get ahead between turns. A turn this long still shows if they are slow.
_TURN_SECONDS_WITH_WORKERS = 0.25
# A training runs whole if it takes no longer than this many seconds, or than its own start-up.
_WHOLE_SECONDS = 10.0
# A training of more steps than this is always shortened.
_MOST_WHOLE_STEPS = 1024


def run_in_turns(parts: Sequence[Part], timeout: float, standby: Standby) -> list[Reports]:
    """Run the sides. They import at the same time, but never take a timed step at the same time.

    If two models would not fit in memory, one side finishes before the other builds its model.
    """
    runs: list[ScriptProcess] = []
    last, stages = max(launch.steps for _, launch, _ in parts), Stages()
    cuts_early = parts[0][2].case not in standby.evaluated_whole
    parts = [_with(part, cuts_early_evaluations=cuts_early) for part in parts]
    crowding = Crowding(standby.is_crowded)
    try:
        with stages.of("imports"):
            standby.take(parts, timeout, runs)
        for run in runs if crowding.has_begun else ():
            run.stop_spinning(first_fair_step=1)
        with stages.of("first_call"):
            has_room = _take_first_steps(runs, last, crowding, standby)
        for turn in range(1, last + 1):
            if turn > 1:
                with stages.of("steps"):
                    _take_turn(runs, turn, crowding)
            if all(plan.traced - 2 == turn for *_, plan in parts):
                with stages.of("profiler"):
                    _together(runs, turn + WITH_THE_PROFILER)
        going = [run for run in runs if has_room or not run.is_over]
        _decide_on_shortening(going, standby)
        # A run of several ranks cannot wait after the profiler, and would disturb the other side.
        if all(run.reports.ranks == 1 or run.reports.extent == Extent.WATCHED for run in going):
            with stages.of("profiler"):
                _together(going, last + WITH_THE_PROFILER)
        with stages.of("later_steps"):
            _take_later_steps(going, last, crowding)
    finally:
        with stages.of("exit"):
            close_all(runs)
    standby.is_crowded = crowding.has_begun
    for run in () if crowding.is_fair else runs:
        run.reports.first_fair_step = math.inf
    return [
        replace(run.reports, stages=stages.seconds, took_turns=len(runs) > 1 and has_room)
        for run in runs
    ]


def _take_first_steps(
    runs: Sequence[ScriptProcess], last: int, crowding: Crowding, standby: Standby
) -> bool:
    """Take each side's first step, and say whether both models fit in memory.

    If they do not, the first side runs to its end before the other side starts.
    """
    if all(run.part[2].starts_together for run in runs):
        _together(runs, 1)
    first, *others = either_order(len(runs))
    _take_turn(runs, 1, crowding, [first])
    if not (has_room := runs[first].has_room or runs[first].part[2].starts_together):
        runs[first].advance(last)
        _decide_on_shortening([runs[first]], standby)
        _take_later_steps([runs[first]], last, Crowding())
        runs[first].close()
    _take_turn(runs, 1, crowding, others)
    return has_room


def _take_turn(
    runs: Sequence[ScriptProcess], turn: int, crowding: Crowding, sides: Sequence[int] | None = None
) -> None:
    """Advance each of `sides` to `turn`. By default that is all sides, in random order."""
    for side in either_order(len(runs)) if sides is None else sides:
        run = runs[side]
        is_watched = len(runs) > 1 and run.part[2].device == "cpu"
        with crowding.watching(side, run.pids if is_watched else ()):
            run.advance(turn)
        show_step(run.reports.steps_done + len(run.reports.later_steps))
        if len(runs) > 1:
            run.freeze()
    if crowding.begins_now():
        for run in runs:
            run.stop_spinning(first_fair_step=turn + 1)


def _decide_on_shortening(runs: Sequence[ScriptProcess], standby: Standby) -> None:
    """Decide how many steps a training may have and still run whole, and tell the runs.

    The runs are waiting after their last watched step.
    """
    if not (runs := [run for run in runs if not run.is_over]):
        return
    _, launch, plan = runs[0].part
    if plan.case not in standby.fitting_steps:
        seconds = max(_WHOLE_SECONDS, *(run.start_seconds for run in runs))
        step = max(statistics.fmean(run.step_seconds) for run in runs)
        most = max(launch.steps, min(seconds / step, _MOST_WHOLE_STEPS))
        # Rounding down to a power of two makes another command likely to choose the same length.
        rounded = launch.steps * 2 ** int(math.log2(most / launch.steps))
        planned = (run.reports.planned_steps or 0 for run in runs)
        standby.fitting_steps[plan.case] = max(
            rounded, *(each * (each <= most) for each in planned)
        )
    for run in runs:
        run.shorten_to(standby.fitting_steps[plan.case])


def _take_later_steps(runs: Sequence[ScriptProcess], last: int, crowding: Crowding) -> None:
    """Time the steps after the watched steps, and let the runs that are to finish do so.

    Runs that are only timed stop after a while that is short beside the start of another round.
    """
    for run in runs:
        run.freeze()
    if runs and not any(run.is_over for run in runs):
        step = max(min(run.step_seconds) for run in runs)
        has_workers = any(run.has_workers for run in runs)
        seconds = _TURN_SECONDS_WITH_WORKERS if has_workers else _LATER_TURN_SECONDS
        steps_a_turn, until = math.ceil(seconds / step), _end_of_timing(runs, step, seconds)
        for turn in range(last + 1 + steps_a_turn, last + _MOST_WHOLE_STEPS, steps_a_turn):
            if any(run.is_over for run in runs) or time.monotonic() > until:
                break
            _take_turn(runs, turn, crowding)
    for run in runs:
        if run.reports.extent != Extent.TIMED:
            run.advance(math.inf)


def _end_of_timing(
    runs: Sequence[ScriptProcess], step_seconds: float, turn_seconds: float
) -> float:
    if any(run.reports.extent == Extent.END for run in runs):
        return math.inf
    allowed = max(
        _SHARE_OF_START * min(run.start_seconds for run in runs),
        _LEAST_LATER_SECONDS,
        _LEAST_LATER_TURNS * len(runs) * turn_seconds,
    )
    # A random length keeps a periodic slow step from being counted too often or too seldom.
    allowed *= between(100, 150) / 100
    # Each side gets half of the time, and no step begins that would overrun it.
    return time.monotonic() + len(runs) * (allowed / 2 - step_seconds)


def _together(runs: Sequence[ScriptProcess], turn: float) -> None:
    """Advance all runs to `turn` at the same time. Nothing on the way may be timed."""
    for run in runs:
        run.release(turn)
    for run in runs:
        run.advance(turn)


def outcomes_in_turns(parts: Sequence[Part], timeout: float, standby: Standby) -> list[Outcome]:
    """Run the sides. A side that fails is retried alone, as the other side may be the cause.

    If the retry works, this script's sides run one after the other from now on.
    """
    case = parts[0][2].case

    def run(parts: Sequence[Part]) -> list[Outcome]:
        launch, reports = parts[0][1], run_in_turns(parts, timeout, standby)
        cut_early = (each for each in reports if each.is_shortened and not each.has_cut_training)
        has_failed = any(each.exit_code and each.steps_done < launch.steps for each in cut_early)
        if has_failed and case not in standby.evaluated_whole:
            standby.evaluated_whole.add(case)
            return run(parts)
        return [outcome_of(own, p[1].steps, timeout) for p, own in zip(parts, reports, strict=True)]

    def alone(part: Part) -> Outcome:
        return run([part])[0]

    if len(parts) == 1 or case in standby.kept_apart:
        by_side = {side: alone(parts[side]) for side in either_order(len(parts))}
        return [by_side[side] for side in range(len(parts))]
    outcomes = run(parts)
    failed = [side for side, outcome in enumerate(outcomes) if outcome.status in TRANSIENT]
    again = {side: alone(parts[side]) for side in failed}
    if any(outcome.status not in TRANSIENT for outcome in again.values()):
        standby.kept_apart.add(case)
        again |= {side: alone(part) for side, part in enumerate(parts) if side not in again}
    return [again.get(side, outcome) for side, outcome in enumerate(outcomes)]


def measure_in_turns(parts: Sequence[Part], timeout: float, standby: Standby) -> list[Outcome]:
    """Take every metric. A script that ends before its profiled steps runs again for the counts."""
    outcomes = outcomes_in_turns(
        [
            _with(part, traced=part[1].steps if part[1].steps >= _STEPS_FOR_ALL_METRICS else 0)
            for part in parts
        ],
        timeout,
        standby,
    )
    short = [
        side
        for side, outcome in enumerate(outcomes)
        if outcome.observation
        and not _STEPS_FOR_ALL_METRICS <= parts[side][1].steps == steps_of(outcome)
    ]
    if short:
        again = [
            _with(parts[side], traced=steps_of(outcomes[side]), extent=Extent.WATCHED)
            for side in short
        ]
        for side, counted in zip(short, outcomes_in_turns(again, timeout, standby), strict=True):
            outcomes[side] = _with_counts(outcomes[side], counted)
    return outcomes


def steps_of(outcome: Outcome) -> int:
    return int(outcome.figures.get("steps", 0))


def _with(part: Part, **choices: Any) -> Part:
    setting, launch, plan = part
    return setting, launch, replace(plan, **choices)


def _with_counts(timed: Outcome, counted: Outcome) -> Outcome:
    if not (timed.observation and counted.observation):
        return counted
    absent = {name: why for name, why in counted.absent.items() if why == INTERPRETED}
    metrics = timed.metrics | {n: each for n, each in counted.metrics.items() if n in COUNTED}
    metrics = {name: each for name, each in metrics.items() if name not in absent}
    absent |= {
        name: why for name, why in (timed.absent | counted.absent).items() if name not in metrics
    }
    traced = {key: counted.observation[key] for key in ("rounding_error", "routes")}
    return replace(timed, metrics=metrics, absent=absent, observation=timed.observation | traced)
