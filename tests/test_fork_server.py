"""Several jobs at once in one real fork server."""

import os
import signal
import sys
from pathlib import Path

import pytest
from projects import is_running, knowing_server, wait_for

from tunewatch.core.device import Device
from tunewatch.core.status import Status
from tunewatch.isolation.guard import Guard
from tunewatch.runners.fork_server import ForkServer
from tunewatch.runners.job import Ending
from tunewatch.runners.server_process import Channel

pytestmark = pytest.mark.outer

# The helper leaves both its parent and its process group, as a daemon does.
WAITS = knowing_server("""
import os, pathlib, subprocess, sys, time
own = pathlib.Path(sys.argv[1])
helper = subprocess.check_output("setsid sleep 1000 >/dev/null & echo $!", shell=True, text=True)
own.with_suffix(".pids").write_text(f"{SERVER} {helper}")
while not own.exists():
    time.sleep(0.01)
""")


class Waiting:
    """A job that waits until it is let go."""

    def __init__(self, server, file, timeout=60):
        script, pids = file.with_suffix(".py"), file.with_suffix(".pids")
        script.write_text(WAITS)
        arguments = {"argv": [str(script), str(file)], "suite": "none", "packages": []}
        self._job, self._file = server.start("run_script", arguments, timeout), file
        wait_for(lambda: pids.exists() and pids.read_text())
        self.server, self.helper = pids.read_text().split()

    def outcome(self):
        return self._job.ending().outcome()

    def let_go(self):
        self._file.touch()
        return self.outcome().status


@pytest.fixture(params=[True, False], ids=["shared", "spawned"])
def server(request, tmp_path):
    guard = Guard(tmp_path / "project", tmp_path)
    started = ForkServer(guard, Path(sys.executable), os.environ, Device(), [], request.param)
    yield started
    started.close()
    guard.close()


def test_each_job_ends_with_its_own_helpers_and_spares_the_others(server, tmp_path):
    first, second = (Waiting(server, tmp_path / name) for name in ("first", "second"))
    assert second.let_go() is Status.OK
    assert is_running(first.helper) and not is_running(second.helper)
    assert first.let_go() is Status.OK
    assert not is_running(first.helper)


def test_a_time_limit_ends_only_its_own_job(server, tmp_path):
    patient, late = Waiting(server, tmp_path / "patient"), Waiting(server, tmp_path / "late", 1)
    assert late.outcome().status is Status.TIMEOUT
    assert patient.let_go() is Status.OK


@pytest.mark.parametrize("server", [True], indirect=True)
def test_the_compiler_is_started_only_where_a_job_has_compiled(server, monkeypatch):
    asked, request, ending = [], Channel.request, ForkServer._ending

    def noted(channel, prime_compiler, **message):
        asked.append(prime_compiler)
        return request(channel, prime_compiler=False, **message)

    def as_if_compiled(*arguments):
        return Ending(ending(*arguments).result | {"prime_compiler": True}, "")

    def run(*preloads):
        server.run("list_parameters", {"suite": "", "benchmarks": [], "preloads": preloads}, 60)
        return asked[-1]

    monkeypatch.setattr(Channel, "request", noted)
    monkeypatch.setattr(ForkServer, "_ending", as_if_compiled)
    assert [run(), run(), run("json"), run("json")] == [False, True, False, True]
    server.close()
    assert not run()


def test_closing_ends_every_job(server, tmp_path):
    jobs = [Waiting(server, tmp_path / name) for name in ("first", "second")]
    server.close()
    assert not any(is_running(pid) for job in jobs for pid in (job.server, job.helper))
    assert {job.outcome().status for job in jobs} == {Status.FAILED}


def test_the_jobs_of_a_server_that_died_do_not_take_its_successor_down(server, tmp_path):
    first, second = (Waiting(server, tmp_path / name) for name in ("first", "second"))
    for pid in {first.server, second.server}:
        os.kill(int(pid), signal.SIGTERM)
    assert "the process that holds the imports died" in first.outcome().reason
    third = Waiting(server, tmp_path / "third")
    assert second.outcome().status is Status.FAILED
    assert third.let_go() is Status.OK
