"""Carry the nightly job's state from night to night, in the history."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, replace

import msgspec
from filelock import FileLock, Timeout

from tunewatch.core.device import gpu_fault
from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.machine import Machine
from tunewatch.history import Journal
from tunewatch.history.journal import LaterFormat
from tunewatch.runners.run import Run
from tunewatch.stacks.folders import content_key
from tunewatch.suite.selection import Selection
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.acceptances import accepted_so_far
from tunewatch.tracking.nightly.night import Night
from tunewatch.tracking.nightly.watch import Watch

_NIGHTS = "nights"
logger = logging.getLogger(__name__)


@contextlib.contextmanager
def one_night(
    executor: Executor, selection: Selection, limits: Limits, choice: object
) -> Iterator[Watch]:
    """Set the night up, and store it when the block ends.

    Each machine, tier and `choice` of cases has its own nights: what passed on one says nothing
    of another. A new driver does not make it another machine here.
    """
    run = executor.project.run
    run.history.require_writable()
    executor.find_machine()
    _require_usual_device(executor)
    key = content_key(run.tier, choice, str(run.options.side))[:8]
    with _alone(run):
        night, machine = _last_night(run, key)
        watch = Watch(executor, selection, limits, night, accepted_so_far(run.history), machine)
        yield watch
        stored = {"machine": asdict(run.machine), "tier": run.tier, **watch.night.to_json()}
        Journal(run.history, _NIGHTS, f"{run.machine.id}-{key}").add(stored)


def _last_night(run: Run, key: str) -> tuple[Night, Machine]:
    """Start from the last night that can be read, under any driver. Return its machine too."""
    jobs = (
        job
        for job, machine in _jobs(run)
        if job.folder.name.endswith(key) and _is_like(machine, run.machine)
    )
    own = Journal(run.history, _NIGHTS, f"{run.machine.id}-{key}")
    files = sorted(
        {*own.files(), *(file for job in jobs for file in job.files())}, key=lambda file: file.name
    )
    for file in reversed(files):
        try:
            entry = own.read(file)
            machine = msgspec.convert(entry["machine"], Machine)
            return Night.after({"accepted": entry["accepted"], **entry}), machine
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
    return Night(), run.machine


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


def _is_like(one: Machine, other: Machine) -> bool:
    return replace(one, driver=None) == replace(other, driver=None)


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
