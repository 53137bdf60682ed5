"""A process that imports the stack once, then runs each job in a fresh fork of itself.

It talks JSON lines over a socket: first what to preload, then one job at a time. A job is a
function of `jobs`, with a folder for its result and its output. If its arguments have `preloads`,
a branch that has imported those too runs it.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

from tunewatch.core import working_folder
from tunewatch.core.processes import descendants, end_descendants, is_ending
from tunewatch.core.scratch import remove_abandoned_folders
from tunewatch.core.settings import PRELOAD_TIMEOUT
from tunewatch.harness import jobs
from tunewatch.harness.branch import Branch
from tunewatch.harness.guards.kernel import adopt_orphans, signal_when_orphaned
from tunewatch.harness.jobs import Json
from tunewatch.harness.preload import is_missing, preload, prime_cpu_compiler


def serve(connection: socket.socket) -> None:
    channel = connection.makefile("rw", encoding="utf-8")

    def reply(**message: object) -> None:
        print(json.dumps(message), file=channel, flush=True)

    wanted = json.loads(channel.readline())
    started_cuda = preload(**wanted)
    missing = [name for name in wanted["modules"] if is_missing(name)]
    reply(started_cuda=started_cuda, packages_sought=_packages_sought(), missing=missing)
    with contextlib.closing(_Jobs(connection, wanted)) as served:
        for line in channel:
            reply(**served.run(json.loads(line)))


class _Jobs:
    """The jobs of a server that has imported what was `wanted`."""

    def __init__(self, connection: socket.socket, wanted: Json) -> None:
        self._connection, self._wanted = connection, wanted
        self._lasting = descendants(os.getpid())
        # Modules that cannot be imported before a fork have no branch.
        self._branches: dict[tuple[str, ...], Branch | None] = {}
        if sys.platform == "linux":
            adopt_orphans()

    def run(self, job: Json) -> Json:
        """Return the job's `exit_code`, and any further `packages_sought` on its behalf."""
        modules, sought = tuple(job["arguments"].pop("preloads", ())), list[str]()
        if modules and self._wanted["modules"] and modules not in self._branches:
            sought = self._branch_for(modules, job["variables"])
        if branch := self._branches.get(modules):
            reply = branch.ask(job) or sys.exit("the process with further imports has died")
        else:
            reply = {"exit_code": self._run_here(job)}
        return reply | {"packages_sought": sought}

    def close(self) -> None:
        for branch in filter(None, self._branches.values()):
            branch.end()

    def _run_here(self, job: Json) -> int | None:
        if job["prime_compiler"]:
            prime_cpu_compiler()
        try:
            return _supervise(job, self._connection)
        finally:
            # A process that has left the job's group is still this one's descendant.
            end_descendants(sparing=self._lasting)

    def _branch_for(self, modules: tuple[str, ...], variables: Json) -> list[str]:
        """Start a branch, and list the packages that it has sought."""
        self._branches[modules] = branch = Branch(serve, self._connection, variables)
        reply = branch.ask(self._wanted | {"modules": modules}, PRELOAD_TIMEOUT)
        if not reply or reply["started_cuda"]:
            branch.end(signal.SIGKILL)
            self._branches[modules] = None
            return []
        self._lasting += [branch.pid, *descendants(branch.pid)]
        return list(reply["packages_sought"])


def _packages_sought() -> list[str]:
    """List the packages that were imported, and in an overlay those that were only looked for."""
    sought = {name.partition(".")[0] for name in sys.modules}
    return sorted(sought.union(*(getattr(each, "packages_sought", ()) for each in sys.meta_path)))


def _supervise(job: Json, connection: socket.socket) -> int | None:
    """Run the job and return its exit code, or None if it ran out of time."""
    ended, running = os.pipe()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        os.close(connection.detach())
        _work(job)
    os.close(running)

    def end_with_job(*_: object) -> NoReturn:
        _kill(child)
        sys.exit(1)

    # A dying runner closes the socket and signals at once, and the signal may cut `finally` short.
    on_termination = signal.signal(signal.SIGTERM, end_with_job)
    deadline = time.monotonic() + job["timeout"]
    try:
        # The pipe closes when the child ends, unless a process that it started still holds it.
        while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if time.monotonic() > deadline:
                return None
            ready, _, _ = select.select([ended, connection.fileno()], [], [], 0.2)
            if connection.fileno() in ready:
                sys.exit("the runner has gone")
            if ready:
                time.sleep(0.002)
    finally:
        os.close(ended)
        _kill(child)
        signal.signal(signal.SIGTERM, on_termination)
        _, status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(status)


def _kill(child: int) -> None:
    """Kill a child and every process that it has started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(child, signal.SIGKILL)


def _work(job: Json) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal_when_orphaned(signal.SIGKILL)
        folder = Path(job["folder"])
        output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ.update(job["variables"])
        working_folder.enter(folder, job["cwd"])
        result = getattr(jobs, job["function"])(**job["arguments"])
        (folder / "result").write_text(json.dumps(result, allow_nan=False))
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Slurm sends it to all of a job's processes, and it is for the runner to act on.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal_when_orphaned(signal.SIGTERM)
    runner = int(sys.argv[2])
    inherited = socket.socket(fileno=int(sys.argv[1]))
    inherited.set_inheritable(False)
    try:
        serve(inherited)
    except Exception:
        traceback.print_exc()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # A killed runner's socket closes a moment before its children get another parent.
        if is_ending(runner) or os.getppid() != runner:
            remove_abandoned_folders(ended=runner)
        # Unloading the stack in good order takes a second, and nothing needs it.
        os._exit(0)
