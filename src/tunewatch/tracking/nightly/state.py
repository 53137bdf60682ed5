"""Carry the nightly job's state from night to night, in the history."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict

from filelock import FileLock, Timeout

from tunewatch.history import Journal
from tunewatch.runners.run import Run
from tunewatch.stacks.folders import content_key
from tunewatch.suite.selection import Selection
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.acceptances import accepted_so_far
from tunewatch.tracking.nightly.night import Night
from tunewatch.tracking.nightly.watch import Watch


@contextlib.contextmanager
def one_night(
    executor: Executor, selection: Selection, limits: Limits, choice: object
) -> Iterator[Watch]:
    """Set the night up, and store it when the block ends.

    Each machine, tier and `choice` of cases has its own nights: what passed on one says nothing
    of another.
    """
    run = executor.project.run
    run.history.require_writable()
    executor.find_machine()
    job = f"{run.machine.id}-{content_key(run.tier, choice, str(run.options.side))[:8]}"
    journal = Journal(run.history, "nights", job)
    with _alone(run):
        last = next(journal.newest_first("accepted", "trials"), None)
        waived = accepted_so_far(run.history)
        watch = Watch(executor, selection, limits, Night.after(last) if last else Night(), waived)
        yield watch
        journal.add({"machine": asdict(run.machine), "tier": run.tier, **watch.night.to_json()})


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
