"""Carry the nightly job's state from night to night, in the history."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import asdict

import msgspec
from filelock import FileLock, Timeout

from tunewatch.core.device import gpu_fault
from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.machine import Machine
from tunewatch.history import Journal
from tunewatch.history.journal import LaterFormat
from tunewatch.runners.project import Project
from tunewatch.runners.run import Run
from tunewatch.stacks.folders import content_key
from tunewatch.suite.selection import Selection
from tunewatch.tracking.current.evidence import Evidence, read_evidence, without_driver
from tunewatch.tracking.current.holds import is_refuted
from tunewatch.tracking.current.verdicts import merge_by_sides
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.acceptances import accepted_so_far
from tunewatch.tracking.nightly.night import Night
from tunewatch.tracking.nightly.watch import Watch

_NIGHTS = "nights"
logger = logging.getLogger(__name__)


@contextlib.contextmanager
def one_night(
    executor: Executor, selection: Selection, limits: Limits, choice: object, known: Evidence
) -> Iterator[Watch]:
    """Set the night up, and store it when the block ends.

    Each machine, tier and `choice` of cases has its own nights: what passed on one says nothing
    of another. A new driver does not make it another machine here. What is `known` of the journal
    is not read again.
    """
    run = executor.project.run
    run.history.require_writable()
    executor.find_machine()
    _require_usual_device(executor)
    key = content_key(run.tier, choice, str(run.options.side))[:8]
    with _alone(run):
        night, machine, written = _last_night(run, key)
        _forget_refuted(night, written, executor.project, known)
        job, waived = f"{run.machine.id}-{key}", accepted_so_far(run.history)
        watch = Watch(executor, selection, limits, night, waived, machine, job)
        yield watch
        stored = {"machine": asdict(run.machine), "tier": run.tier, **watch.night.to_json()}
        Journal(run.history, _NIGHTS, job).add(stored)


def _last_night(run: Run, key: str) -> tuple[Night, Machine, str]:
    """Start from the last night that can be read, under any driver. Add its machine and date."""
    jobs = (
        job
        for job, machine in _jobs(run)
        if job.folder.name.endswith(key) and without_driver(machine) == without_driver(run.machine)
    )
    own = Journal(run.history, _NIGHTS, f"{run.machine.id}-{key}")
    files = sorted(
        {*own.files(), *(file for job in jobs for file in job.files())}, key=lambda file: file.name
    )
    for file in reversed(files):
        try:
            entry = own.read(file)
            machine = msgspec.convert(entry["machine"], Machine)
            return Night.after({"accepted": entry["accepted"], **entry}), machine, entry["written"]
        except LaterFormat as error:
            raise UsageError(f"the last night, {file}, cannot be read, as {error}") from error
        except (ValueError, KeyError) as error:
            logger.warning("skipping %s: %s", file, error)
    if files:
        # Starting afresh would accept whatever has changed since.
        raise Unreachable(
            f"no earlier night in {files[-1].parent} can be read: restore one, or delete that "
            "folder to start again from today's commit and packages"
        )
    return Night(), run.machine, ""


def _forget_refuted(night: Night, written: str, project: Project, known: Evidence) -> None:
    """Forget the trials whose faults a later comparison did not find, so they are tried again."""
    if not any(night.trials.values()):
        return
    own = without_driver(project.run.machine)
    evidence = read_evidence(project.run.history, project.settings, known)
    every = merge_by_sides(evidence.comparisons.values(), project.settings)
    verdicts = [each for each in every if each.machine == own]
    for target, trials in night.trials.items():
        night.trials[target] = {
            version: result
            for version, result in trials.items()
            if not is_refuted(target, version, result, written, verdicts)
        }


def _require_usual_device(executor: Executor) -> None:
    """Refuse to pass on a CPU's small cases because the GPU is not there tonight."""
    run = executor.project.run
    if run.machine.gpu or executor.is_device_named:
        return
    machines = [machine for _, machine in _jobs(run)]
    is_new_here = run.machine not in machines
    earlier = (
        each for each in machines if each.gpu and (is_new_here or each.cpu == run.machine.cpu)
    )
    why = gpu_fault() if executor.is_local else None
    if gone := next(earlier, None):
        why = f"earlier nights ran on {gone.gpu}"
    if why:
        raise Unreachable(f"there is no GPU tonight, but {why}: mend it, or pass --device cpu")


def _jobs(run: Run) -> Iterator[tuple[Journal, Machine]]:
    for folder in sorted(Journal(run.history, _NIGHTS).folder.glob("*/")):
        job = Journal(run.history, _NIGHTS, folder.name)
        for file in job.files():
            with contextlib.suppress(ValueError, KeyError):
                yield job, msgspec.convert(job.read(file)["machine"], Machine)
                break


@contextlib.contextmanager
def _alone(run: Run) -> Iterator[None]:
    """Lock the machine's nightly job. A second job waits, and then finds nothing new."""
    lock = FileLock(run.history.folder / f".nightly-{run.machine.id}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        run.progress.say("Waiting for the nightly job that is already running.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
