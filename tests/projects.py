"""Small asv projects in real git repositories, and the real commands run on them."""

import atexit
import contextlib
import gc
import io
import json
import logging
import os
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from tunewatch.cli import main
from tunewatch.core.caching import forget_facts
from tunewatch.history import History

ROOT = Path(__file__).parents[1]

IDLE = """
import tunewatch

class Idle(tunewatch.Benchmark):
    def build(self):
        return tunewatch.Step(lambda: None)
"""


def knowing_server(source):
    """Give a benchmark `SERVER`, the id of the process that holds the imports.

    The job's own parent is its supervisor.
    """
    facts = "open('/proc/%d/stat' % os.getppid()).read()"
    return source.replace("SERVER", f"int({facts}.rpartition(')')[2].split()[1])")


class Project:
    def __init__(self, parent, device="cpu"):
        self.folder = parent / "project"
        self.home = parent / "home"
        self.home.mkdir()
        # Its own locks, or the tests would take turns on the cores.
        self.variables = {
            "HOME": str(self.home),
            # Benchmarks leave notes for the tests here.
            "TUNEWATCH_ALLOW_WRITES": str(self.home),
            "TUNEWATCH_DEVICE": device,
            "TUNEWATCH_LOCKS": str(parent / "locks"),
        }
        self.write("benchmarks/__init__.py", "")
        self.write(".gitignore", (ROOT / ".gitignore").read_text() + "/html/\n")
        self.configure()
        self.git("init", "--initial-branch=trunk")

    def configure(self, tunewatch=(), **conf):
        settings = {"preload": ["torch"], "budget": 0.1, **dict(tunewatch)}
        ours = json.loads((ROOT / "asv.conf.json").read_text())
        self.write(
            "asv.conf.json", json.dumps(ours | {"project": "demo", "tunewatch": settings} | conf)
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, files=()):
        for name, text in dict(files).items():
            self.write(name, text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def start(self, module, *arguments, **options):
        variables = {k: v for k, v in os.environ.items() if k != "TUNEWATCH_TIER"} | self.variables
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            **{"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
            env=variables,
            stdin=subprocess.DEVNULL,
            text=True,
        )

    def call(self, module, *arguments, code=0, **options):
        with self.start(module, *arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                process.kill()
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def asv(self, *arguments, **options):
        return self.call("asv", *arguments, **options)

    @contextlib.contextmanager
    def entered(self):
        """Give this process the variables and the path that a command would have."""
        paths = filter(None, self.variables.get("PYTHONPATH", "").split(os.pathsep))
        with (
            mock.patch.dict(os.environ, self.variables),
            mock.patch.object(sys, "path", [*paths, *sys.path]),
        ):
            forget_facts()
            yield

    def tunewatch(self, *arguments, code=0, cwd=None):
        """Run a command in this process, which saves its start-up. `call` starts a real one."""
        out, err, returned = io.StringIO(), io.StringIO(), 0
        with (
            self.entered(),
            contextlib.chdir(cwd or self.folder),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            mock.patch.object(sys, "argv", ["tunewatch", *arguments]),
            mock.patch.object(logging.getLogger("tunewatch"), "propagate", False),
        ):
            try:
                main()
            except SystemExit as stop:
                returned = stop.code or 0
            finally:
                # `publish` tunes the collector for a process that is about to end.
                gc.enable()
                atexit.unregister(gc.freeze)
        allowed = code if isinstance(code, tuple) else (code,)
        assert returned in allowed, out.getvalue() + err.getvalue()
        return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())

    def results(self, *arguments, **options):
        return json.loads(self.tunewatch("run", "--json", *arguments, **options).stdout)["results"]

    def night(self, code=0):
        """Return the report's line on each target, the changes, and whether any case ran."""
        known = len(self.records())
        done = self.tunewatch("nightly", "--json", "--output", ".asv/night.md", code=code)
        report = (self.folder / ".asv/night.md").read_text().replace("\\", "")
        assert "s3cret" not in done.stdout + done.stderr + report
        lines = dict(line.split(": ", 1) for line in reversed(report.splitlines()) if ": " in line)
        lines["nothing new"] = "Nothing is new" in report
        changes = {each["metric"]: each for each in reversed(json.loads(done.stdout)["changes"])}
        return lines, changes, len(self.records()) > known

    def blame(self, old, new, *more, metric="peak_memory", code=1):
        """Return the JSON document, with the Markdown as its "page"."""
        options = ["-b", "Uses", "--metric", metric, "--json", "-o", ".asv/page.md"]
        done = self.tunewatch("blame", old, new, *options, *more, code=code)
        page = (self.folder / ".asv/page.md").read_text()
        assert "s3cret" not in done.stdout + done.stderr + page
        return json.loads(done.stdout) | {"page": page}

    def records(self):
        return sorted(History(self.folder / "history").records(), key=lambda each: each.started)

    def asv_results(self, commit):
        """Return each method's columns of asv's own result file."""
        (path,) = self.folder.glob(f".asv/results/*/{commit[:8]}-*.json")
        data = json.loads(path.read_text())
        columns = data["result_columns"]
        return {
            name: dict(zip(columns, row, strict=False)) for name, row in data["results"].items()
        }


def outer(*values):
    """Mark one row of a test's parameters as belonging to the outer ring."""
    return pytest.param(*values, marks=pytest.mark.outer)


def ranges(found):
    return [(each["package"], each["last_good"], each["first_bad"]) for each in found["causes"]]


def packaged(name="demo"):
    return f"""
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"

    [project]
    name = "{name}"
    version = "1.0"
    """


def write_wheel(folder, name, version, source, requires=(), tag="py3-none-any"):
    """Write a wheel. `source` is that of its `__init__.py`, or else has all of its files."""
    folder.mkdir(exist_ok=True)
    code = source if isinstance(source, dict) else {f"{name}/__init__.py": source}
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {each}" for each in requires]
    files = code | {
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


# Measures in plain Python. With "preload": [] a run then needs no torch, and starts at once.
LIGHT = """
import time, tracemalloc, types
import tunewatch
from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status

class _Light(tunewatch.Benchmark):
    digits = -4

    def setup(self, *params):
        pass

    def trial(self, *params):
        return types.SimpleNamespace(compiled=False)

    def measure(self, *params, effort=None):
        run = self.build(*params).run
        tracemalloc.start()
        run()
        peak = round(tracemalloc.get_traced_memory()[1], self.digits)
        return Outcome(Status.OK, metrics={"peak_memory": Measurement(peak, "bytes")})
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
