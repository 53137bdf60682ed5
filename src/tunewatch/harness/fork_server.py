"""A process that imports the stack once, then runs each job in a fresh fork of itself.

It talks JSON lines over a socket: first what to preload, then one job at a time. A job is a
function of `jobs`, with a folder for its result and its output.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from tunewatch.core import working_folder
from tunewatch.core.processes import descendants, end_descendants, is_ending
from tunewatch.core.scratch import remove_abandoned_folders
from tunewatch.harness import jobs
from tunewatch.harness.guards.kernel import adopt_orphans
from tunewatch.harness.preload import is_missing, preload, prime_cpu_compiler

_PR_SET_PDEATHSIG = 1


def serve(connection: socket.socket) -> None:
    channel = connection.makefile("rw", encoding="utf-8")

    def reply(**message: object) -> None:
        print(json.dumps(message), file=channel, flush=True)

    wanted = json.loads(channel.readline())
    started_cuda = preload(**wanted)
    missing = [name for name in wanted["modules"] if is_missing(name)]
    reply(started_cuda=started_cuda, packages_sought=_packages_sought(), missing=missing)
    of_imports = descendants(os.getpid())
    if sys.platform == "linux":
        adopt_orphans()
    for line in channel:
        job = json.loads(line)
        if job["prime_compiler"]:
            prime_cpu_compiler()
        try:
            exit_code = _supervise(job, connection)
        finally:
            # A process that has left the job's group is still this one's descendant.
            end_descendants(sparing=of_imports)
        reply(exit_code=exit_code)


def _packages_sought() -> list[str]:
    """List the packages that were imported, and in an overlay those that were only looked for."""
    sought = {name.partition(".")[0] for name in sys.modules}
    return sorted(sought.union(*(getattr(each, "packages_sought", ()) for each in sys.meta_path)))


def _supervise(job: dict[str, Any], connection: socket.socket) -> int | None:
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


def _work(job: dict[str, Any]) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _signal_when_orphaned(signal.SIGKILL)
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


def _signal_when_orphaned(number: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Slurm sends it to all of a job's processes, and it is for the runner to act on.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    _signal_when_orphaned(signal.SIGTERM)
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
