"""One job in a fork of a server, from its start to its exit code."""

import contextlib
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from tunewatch.core import working_folder
from tunewatch.harness import jobs
from tunewatch.harness.guards.kernel import adopt_orphans, signal_when_orphaned
from tunewatch.harness.jobs import Json


def fork_to(work: Callable[[], object]) -> int:
    """Do `work` in a fork, which exits with code 1 if that raises. Return its process id."""
    sys.stdout.flush()
    if child := os.fork():
        return child
    code = 1
    try:
        work()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


class ForkedJob:
    """A running job. Its fork first calls `leave_server`, to close the files that it inherits."""

    def __init__(self, job: Json, leave_server: Callable[[], None]) -> None:
        def work() -> None:
            leave_server()
            _work(job)

        # The pipe closes when the fork ends, unless a process that it started still holds it.
        self.pipe, running = os.pipe()
        self.pid = fork_to(work)
        os.close(running)
        self._deadline = time.monotonic() + job["timeout"]

    @property
    def has_exited(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    @property
    def is_over(self) -> bool:
        return self.has_exited or time.monotonic() > self._deadline

    def kill(self) -> None:
        """Kill the fork and every process in its group."""
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)

    def end(self) -> int | None:
        """Return the exit code, or None if the job had to be killed."""
        has_exited = self.has_exited
        self.kill()
        os.close(self.pipe)
        _, status = os.waitpid(self.pid, 0)
        return os.waitstatus_to_exitcode(status) if has_exited else None


def _work(job: Json) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_orphaned(signal.SIGKILL)
    # The server ends every process that it adopts, so a job keeps its own until it has ended.
    adopt_orphans()
    folder = Path(job["folder"])
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(job["variables"])
    working_folder.enter(folder, job["cwd"])
    result = getattr(jobs, job["function"])(**job["arguments"])
    (folder / "result").write_text(json.dumps(result, allow_nan=False))
