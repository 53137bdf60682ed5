"""Measure and profile a script on targets."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from tunewatch.core.device import DEVICE_VARIABLE, Device, gpus_seen_under
from tunewatch.core.launch import OF_TRAINER, Extent, Launch, Plan
from tunewatch.core.metric import INTERPRETED
from tunewatch.core.profile import Profile
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import TRANSIENT, Status
from tunewatch.isolation.sandbox import Isolation
from tunewatch.runners.run import Run
from tunewatch.runners.script.outcome import COUNTED, outcome_of
from tunewatch.runners.script.process import Part, Setting, with_plan
from tunewatch.runners.script.standby import Standby
from tunewatch.runners.script.turns import run_in_turns
from tunewatch.runners.target import Target
from tunewatch.runners.turns import either_order
from tunewatch.suite.selection import Entry

_TRAINING_PACKAGES = ("trl", "datasets", "tokenizers")
# One run gives every metric from this many steps on: one warms up, one is timed, two are profiled.
_STEPS_FOR_ALL_METRICS = 4


def measure_script(
    targets: Sequence[Target], entry: Entry, extent: Extent = Extent.END
) -> list[Record]:
    """Measure a script on one target, or on two in turns, and store a record for each."""
    run = targets[0].run
    parts = [_part(target, entry, extent) for target in targets]
    ready = [part for part in parts if not isinstance(part, Outcome)]
    with _holding_devices(run, [setting for setting, _, _ in ready]):
        started = datetime.now(UTC)
        measured = iter(measure_in_turns(ready, run.timeout(entry), run.standby) if ready else [])
    return [
        target.keep(entry, started, part if isinstance(part, Outcome) else next(measured))
        for target, part in zip(targets, parts, strict=True)
    ]


def rerun_script(
    targets: Sequence[Target],
    entry: Entry,
    nudge: float = 0.0,
    *,
    extent: Extent | None = None,
    choices: Sequence[Mapping[str, Any]] = ({}, {}),
) -> list[Outcome]:
    """Run a script again on each target, and store nothing. `choices` sets each side's `Plan`."""
    run, parts = targets[0].run, []
    for target, own in zip(targets, choices, strict=True):
        if isinstance(part := _part(target, entry, extent or Extent.WATCHED), Outcome):
            return [part for _ in targets]
        setting, launch, plan = part
        parts.append((setting, launch, replace(plan, nudge=nudge, **own)))
    with _holding_devices(run, [setting for setting, _, _ in parts]):
        return outcomes_in_turns(parts, run.timeout(entry), run.standby)


def shorten_like(run: Run, entry: Entry, earlier: Outcome) -> None:
    """Shorten a script's next runs as `earlier` was shortened, so that their endings compare."""
    if steps := (earlier.observation or {}).get("ending", {}).get("fitting_steps"):
        run.standby.fitting_steps[str(entry.case)] = steps


def profile_script(
    target: Target, entry: Entry, what: Literal["operators", "allocations"]
) -> tuple[Outcome, Profile | None]:
    """Profile a script's last step. No record is kept."""
    if isinstance(part := _part(target, entry), Outcome):
        return part, None
    (setting, launch, plan), timeout = part, target.run.timeout(entry)
    last = launch.steps
    for _ in range(2):
        with _holding_devices(target.run, [setting]):
            part = setting, launch, replace(plan, traced=last, profile=what)
            (reports,) = run_in_turns([part], timeout, target.run.standby)
        outcome = outcome_of(reports, launch.steps, timeout)
        if outcome.status.broken:
            return outcome, None
        if found := reports.steps[min(reports.steps)][-1]["cost"].get("profile"):
            return outcome, Profile.from_json(found)
        last = steps_of(outcome)
    return Outcome(Status.SKIPPED, outcome.absent.get("flops")), None


def lines_of_script(target: Target, entry: Entry, files: Sequence[str]) -> dict[str, list[int]]:
    """Run a script to its end or its failure, and return the lines that it executes in `files`."""
    if isinstance(part := _part(target, entry, Extent.END), Outcome):
        return {}
    (setting, launch, plan), run = part, target.run
    with _holding_devices(run, [setting]):
        part = setting, launch, replace(plan, followed_files=[*files])
        (reports,) = run_in_turns([part], run.timeout(entry), run.standby)
    return reports.executed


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
            with_plan(part, traced=part[1].steps if part[1].steps >= _STEPS_FOR_ALL_METRICS else 0)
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
            with_plan(parts[side], traced=steps_of(outcomes[side]), extent=Extent.WATCHED)
            for side in short
        ]
        for side, counted in zip(short, outcomes_in_turns(again, timeout, standby), strict=True):
            outcomes[side] = _with_counts(outcomes[side], counted)
    return outcomes


def steps_of(outcome: Outcome) -> int:
    return int(outcome.figures.get("steps", 0))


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


@contextlib.contextmanager
def _holding_devices(run: Run, settings: Sequence[Setting]) -> Iterator[None]:
    """Lock every GPU that any side of the script can see. A run on the CPU locks its cores too."""
    gpus = {gpu.uuid: gpu for each in settings for gpu in gpus_seen_under(each.variables)}
    with contextlib.ExitStack() as held:
        # All runs take the cores first and then the GPUs by UUID, so no two wait for each other.
        if not (run.device.gpu and gpus):
            held.enter_context(run.holding(Device()))
        for uuid in sorted(gpus):
            held.enter_context(run.holding(Device(gpus[uuid])))
        yield


def _part(target: Target, entry: Entry, extent: Extent = Extent.WATCHED) -> Part | Outcome:
    """Return how the target runs the script, or the outcome of a class that gives no command."""
    run, own = target.run, target.own(entry)
    launch = own.launch
    if launch is None:
        server = target.server.without_imports()
        ending = server.run("describe_script", target.job_arguments(own.case), run.timeout())
        if not (found := (ending.result or {}).get("launch")):
            return ending.outcome()
        launch = Launch(
            tuple(found["command"]), str(run.config.root / found["folder"]), found["steps"]
        )
    if not Path(launch.folder).is_dir():
        return Outcome(Status.FAILED, f"its folder {launch.folder} does not exist")
    packages = [*target.packages, *_TRAINING_PACKAGES]
    # Without a sandbox, a later step could write over a real checkpoint.
    extent = Extent.WATCHED if run.guard.isolation is Isolation.NONE else extent
    plan = Plan(
        launch.steps, str(entry.case), extent=extent, device=run.device.kind, packages=packages
    )
    plan.trainer_settings = {
        name.removeprefix(OF_TRAINER): _parsed_value(text)
        for name, text in target.set_up.of_trainer.items()
    }
    return _setting(target, launch), launch, plan


def _setting(target: Target, launch: Launch) -> Setting:
    run = target.run
    variables = {**target.variables, **run.environment()}
    named = run.options.device or os.environ.get(DEVICE_VARIABLE) or run.config.settings.device
    if run.device.gpu and ":" not in (named or ""):
        # The script may want every GPU that the user has let it see.
        del variables["CUDA_VISIBLE_DEVICES"]
        variables |= target.variables
    variables |= launch.variables
    variables |= {name: target.variables.get(name, "") for name in target.set_up.variables}
    # The side's Python comes first, whatever path the command sets.
    variables["PATH"] = os.pathsep.join([str(target.python.parent), variables.get("PATH", "")])
    return Setting(run.guard, target.python, variables, target.files_of_commit, target.stack.base)


def _parsed_value(text: str) -> object:
    """Read a number or a switch. Anything else is text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
