"""Run a script under the real runner, sandbox and watcher, in forks that have imported already."""

import contextlib
import functools
import gc
import json
import multiprocessing.forkserver
import os
import runpy
import site
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from tunewatch.analysis.conclusions import conclude
from tunewatch.core.launch import Extent, Launch, Plan
from tunewatch.harness.watching import startup, supervisor
from tunewatch.isolation.guard import Guard
from tunewatch.isolation.sandbox import Sandbox
from tunewatch.runners.script import process
from tunewatch.runners.script.measuring import measure_in_turns, outcomes_in_turns
from tunewatch.runners.script.standby import Standby
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.script_rounds import ScriptRounds
from tunewatch.tracking.timing.goals import VerdictGoal

# DeepSpeed and Lightning are installed apart, as they would slow every other test's imports.
WITH_TRAINERS = f"import sys; sys.path.append({str(Path(sys.prefix, 'trainers'))!r})\n"
_PRELOADED = [
    "transformers.trainer",
    "transformers.models.llama.modeling_llama",
    "peft",
    "mlflow",
    "networkx",
    "torch._dynamo",
    "torch.profiler",
    "tunewatch.harness.watching.hooks",
    __name__,
]
_HEADER = "import json, os, torch\nfrom torch import nn\nC = json.loads(os.environ['CHOICES'])\n"


class Script:
    """A script that finds its side's choices in `C`."""

    def __init__(self, folder, source, steps=8, timeout=120):
        self.folder, self._timeout, self.extents = folder / "project", timeout, []
        self.folder.mkdir(exist_ok=True)
        (self.folder / "train.py").write_text(_HEADER + textwrap.dedent(source))
        self._launch, self._standby = Launch(("train.py",), str(self.folder), steps), Standby()
        (scratch := folder / "scratch").mkdir(exist_ok=True)
        self._guard = Guard(self.folder, scratch)

    def run(self, nudge=0.0, **choices):
        part = self._part(choices, extent=Extent.END, nudge=nudge)
        with self._forking():
            return measure_in_turns([part], *self._limits)[0]

    def compare(self, old=(), metrics=("numerics",), **new):
        """Return the rows by metric, with the conclusion and what was covered."""
        sides = [dict(old), dict(old) | new]

        def rerun(_, __, nudge, extent, choices):
            self.extents.append(extent := extent or Extent.WATCHED)
            parts = [
                self._part(own, nudge=nudge, extent=extent, **plan)
                for own, plan in zip(sides, choices, strict=True)
            ]
            return outcomes_in_turns(parts, *self._limits)

        entry, now = Entry(self._launch.case, "1", None), datetime.now(UTC)
        run = SimpleNamespace(progress=SimpleNamespace(say=print), standby=self._standby)
        with self._forking(), mock.patch("tunewatch.tracking.script_rounds.rerun_script", rerun):
            parts = [self._part(own, extent=Extent.END) for own in sides]
            first = measure_in_turns(parts, *self._limits)
            records = [SimpleNamespace(outcome=each, started=now, duration=1) for each in first]
            targets, goal = [SimpleNamespace(run=run)] * 2, VerdictGoal(Limits())
            judged = ScriptRounds(targets, entry, records, goal, metrics).judge()
        print(*(side.log for side in first), *(row.reason for row in judged.changes), sep="\n")
        (case,) = conclude(judged.changes, {}, 0.1)
        rows = {row.metric: SimpleNamespace(**row.to_json()) for row in judged.changes}
        return SimpleNamespace(**rows, case=case, judged=judged, first=first)

    @property
    def _limits(self):
        return self._timeout, self._standby

    def _part(self, choices, **plan):
        variables = os.environ | {"CHOICES": json.dumps(choices), "CUDA_VISIBLE_DEVICES": ""}
        setting = process.Setting(self._guard, Path(sys.executable), variables)
        return setting, self._launch, Plan(self._launch.steps, **plan)

    @contextlib.contextmanager
    def _forking(self):
        with forking(), contextlib.closing(self._guard):
            yield


def forking():
    """Have every script of this process's commands forked. A pin cannot move what is preloaded."""
    with_forks = SimpleNamespace(**vars(process.subprocess) | {"Popen": _Fork})
    return mock.patch.object(process, "subprocess", with_forks)


@functools.cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    # The server may ignore this process's path. Each fork would then import this module anew.
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)):
        multiprocessing.forkserver.ensure_running()
    return context


class _Fork:
    """Stands for the supervisor's `Popen`."""

    def __init__(self, command, env, cwd, stdout, **_):
        theirs, self.stdin = _forks().Pipe(duplex=False)
        given = command[0], env, cwd, stdout.name, theirs
        self._process = _forks().Process(target=_supervise, args=given)
        self._process.start()
        theirs.close()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)


def _supervise(python, variables, scratch, output, stdin):
    os.setsid()
    gc.freeze()
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(stdin.fileno(), 0)
    sys.stdin = open(0)  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    sys.stdout.reconfigure(write_through=True, line_buffering=True)
    supervisor._become = functools.partial(_run_script, Path(python).parents[1])
    supervisor.write_stand_ins = lambda *_: None
    orders = json.loads(Path(scratch, "orders.json").read_bytes())
    code = supervisor.supervise(Sandbox(**orders.pop("sandbox")), **orders)
    os._exit(128 - code if code < 0 else code)


def _run_script(prefix, command, folder, variables, *_):
    os.chdir(folder)
    os.environ.update(variables)
    sys.argv, code = command, 0
    multiprocessing.set_start_method("fork", force=True)
    startup.start()
    if prefix != Path(sys.prefix):
        (overlay,) = map(str, prefix.glob("lib/*/site-packages"))
        sys.path.insert(0, overlay)
        site.addsitedir(overlay)
    try:
        # The script's models stay alive until it exits, as those of a real `__main__` do.
        _ = runpy.run_path(str(Path(command[0]).resolve()), run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    os._exit(code)
