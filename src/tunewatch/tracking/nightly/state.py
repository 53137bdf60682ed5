"""Carry the nightly job's state from night to night, in the history."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict

from filelock import FileLock, Timeout

from tunewatch.core.errors import UsageError
from tunewatch.history import Journal
from tunewatch.runners.asv_plugin.project import Project
from tunewatch.runners.asv_plugin.selection import Selection
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.releases import find_release
from tunewatch.stacks.sides import Side, pinned_version
from tunewatch.tracking.compare import Limits
from tunewatch.tracking.executors import Local
from tunewatch.tracking.nightly.night import PROJECT, Night
from tunewatch.tracking.nightly.watch import Watch

_ACCEPTANCES = "acceptances"


@contextlib.contextmanager
def one_night(
    project: Project,
    selection: Selection,
    limits: Limits,
    choice: object,
    executor: Local | None = None,
) -> Iterator[Watch]:
    """Runs the night, and stores it when the block ends.

    Each machine, tier and `choice` of cases has its own nights: what passed on one says nothing
    of another.
    """
    run = project.run
    run.history.require_writable()
    if executor:
        executor.find_machine()
    job = f"{run.machine.id}-{content_key(run.tier, choice, str(run.options.side))[:8]}"
    journal = Journal(run.history, "nights", job)
    with _alone(project):
        last = next(journal.newest_first("accepted", "trials"), None)
        acceptances = Journal(run.history, _ACCEPTANCES).newest_first("accepted")
        waived = {item for each in acceptances for item in each["accepted"].items()}
        watch = Watch(
            project,
            selection,
            limits,
            Night.after(last) if last else Night(),
            waived,
            executor=executor,
        )
        watch.run()
        yield watch
        journal.add({"machine": asdict(run.machine), "tier": run.tier, **watch.night.to_json()})


def accept(project: Project, side: Side, because: str | None) -> Side:
    """For every machine that shares the history. Gives the side with its commit in full."""
    if not (side.pins or side.commit) or any(pin.url for pin in side.pins.values()):
        raise UsageError(
            "only a release or a commit can be accepted: write peft==0.22.0 or commit=HEAD"
        )
    accepted = {
        name: str(find_release(name, pinned_version(pin)).version)
        for name, pin in side.pins.items()
    }
    if commit := project.commit_of(side.commit):
        accepted[PROJECT] = commit
    Journal(project.run.history, _ACCEPTANCES).add({"accepted": accepted, "because": because})
    return Side(side.pins, commit)


@contextlib.contextmanager
def _alone(project: Project) -> Iterator[None]:
    """A second job waits for the first, and then finds nothing new."""
    lock = FileLock(project.run.history.folder / f".nightly-{project.run.machine.id}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        project.run.progress.say("Waiting for the nightly job that is already running.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
