"""Run a script on one side, or on two that take turns step by step."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from tunewatch.core.launch import WITH_THE_PROFILER, Extent
from tunewatch.harness.stages import Stages
from tunewatch.runners.crowding import Crowding
from tunewatch.runners.progress import show_step
from tunewatch.runners.script import shortening
from tunewatch.runners.script.process import Part, Reports, ScriptProcess, close_all, with_plan
from tunewatch.runners.script.standby import Standby
from tunewatch.runners.turns import between, either_order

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


def run_in_turns(parts: Sequence[Part], timeout: float, standby: Standby) -> list[Reports]:
    """Run the sides. They import at the same time, but never take a timed step at the same time.

    If two models would not fit in memory, one side finishes before the other builds its model.
    """
    runs: list[ScriptProcess] = []
    last, stages = max(launch.steps for _, launch, _ in parts), Stages()
    cuts_early = parts[0][2].case not in standby.evaluated_whole
    parts = [with_plan(part, cuts_early_evaluations=cuts_early) for part in parts]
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
        shortening.decide(going, standby)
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
        shortening.decide([runs[first]], standby)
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
        for turn in range(
            last + 1 + steps_a_turn, last + shortening.MOST_WHOLE_STEPS, steps_a_turn
        ):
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
