import copy
import functools
import gc
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import json5
import pytest
import typer.main
from forked_scripts import forking
from guarded import WAYS
from index import Index
from made_up import World
from packaging.version import Version
from projects import ROOT, Project
from sites import chromium

from tunewatch.core.device import find_gpus
from tunewatch.core.settings import DEFAULT_PRELOAD

SLOWEST_FILES = (
    "scripts",
    "workloads",
    "nothing_lost",
    "slurm",
    "sides_of_scripts",
    "sweep",
    "asv",
    "real_releases",
    "blame",
    "do_no_harm",
    "whole_run",
    "draws",
    "modules",
    "tune",
    "tutorial",
    "splits",
)


def pytest_collection_modifyitems(items):
    # The slowest files go first, so that neither core is idle at the end.
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    # The memory meters visit every live object. This hides the million that imports have made.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fail a test of the inner ring as soon as it or its fixtures start an interpreter."""
    if item.get_closest_marker("outer") or item.get_closest_marker("gpu"):
        return (yield)
    start = subprocess.Popen.__init__

    def start_unless_interpreter(process, args, *more, **options):
        if Path(args[0]).name.startswith(("python", "uv", "node")):
            pytest.fail(f"this test starts {args[0]}: mark it `outer`")
        start(process, args, *more, **options)

    with mock.patch.object(subprocess.Popen, "__init__", start_unless_interpreter):
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        gpus, why_none = find_gpus()
        if not gpus:
            pytest.skip(f"needs a GPU: {why_none}")


@pytest.fixture(autouse=True)
def _default_tier_on_cpu(monkeypatch):
    monkeypatch.delenv("TUNEWATCH_TIER", raising=False)
    monkeypatch.setenv("TUNEWATCH_DEVICE", "cpu")


@pytest.fixture(autouse=True, scope="session")
def _quick_commands():
    """Build the option parser and parse each configuration once, for a thousand commands."""
    parse = functools.cache(json5.loads)
    with (
        mock.patch("typer.main.get_command", functools.cache(typer.main.get_command)),
        mock.patch("json5.loads", lambda *given, **more: copy.deepcopy(parse(*given, **more))),
    ):
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def forked():
    """Scripts start in a moment, as forks that have imported torch already."""
    with forking():
        yield


@pytest.fixture
def one_pair(monkeypatch):
    """End the timing early, for a test that looks at no time. Each further pair needs imports."""
    monkeypatch.setattr("tunewatch.tracking.findings.Limits.is_settled_by", lambda *_: True)


@pytest.fixture(params=WAYS)
def way(request, project, monkeypatch):
    """Run the test once for each kind of sandbox, with no folder that runs may write to."""
    project.variables["TUNEWATCH_ISOLATION"] = request.param.partition("-")[0]
    del project.variables["TUNEWATCH_ALLOW_WRITES"]
    if request.param.endswith("landlock-1"):
        monkeypatch.setattr("tunewatch.isolation.guard.landlock_version", lambda: 1)


@pytest.fixture
def index(project, tmp_path):
    """The project's commands see this index and no other."""
    index = Index(tmp_path)
    project.variables |= index.variables
    yield index
    index.close()


@pytest.fixture
def private(tmp_path):
    """A second index, which only a project's own files can name."""
    index = Index(tmp_path / "private")
    yield index
    index.close()


@pytest.fixture
def listed_directly(index, monkeypatch):
    """Every release on the index can be installed, so uv is not asked."""

    def newest(package, _, below):
        versions = (Version(version) for name, version in index.files if name == package)
        return max((each for each in versions if below is None or each < below), default=None)

    monkeypatch.setattr("tunewatch.stacks.releases._chosen_by_uv", newest)


@pytest.fixture
def world(project, index, listed_directly, monkeypatch):
    return World(project, index, monkeypatch)


@pytest.fixture
def waits(monkeypatch):
    """List the waits between attempts to reach a service, and skip them."""
    noted = []
    monkeypatch.setattr("tunewatch.report.services.web.sleep", noted.append)
    return noted


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built-in"))
    shutil.copytree(ROOT / "benchmarks", project.folder / "benchmarks", dirs_exist_ok=True)
    shutil.copytree(ROOT / "src/tunewatch_subjects", project.folder / "src/tunewatch_subjects")
    project.configure({"preload": list(DEFAULT_PRELOAD), "budget": 0.02})
    return project
