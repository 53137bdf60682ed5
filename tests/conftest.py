import shutil
import signal

import pytest
from index import Index
from projects import ROOT, Project

from tunewatch.core.device import find_gpus
from tunewatch.core.settings import DEFAULT_PRELOAD

SLOWEST_FILES = ("workloads", "sweep", "blame", "nothing_lost", "nightly", "slurm", "real_releases")


def pytest_collection_modifyitems(items):
    # Started last, one of these would run on while the other core idles.
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        gpus, why_none = find_gpus()
        if not gpus:
            pytest.skip(f"needs a GPU: {why_none}")


@pytest.fixture(autouse=True)
def _default_choices(monkeypatch):
    monkeypatch.delenv("TUNEWATCH_TIER", raising=False)
    monkeypatch.setenv("TUNEWATCH_DEVICE", "cpu")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def index(project, tmp_path):
    """The project's commands see this index and no other."""
    index = Index(tmp_path)
    project.variables |= index.variables
    yield index
    index.close()


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built-in"))
    shutil.copytree(ROOT / "benchmarks", project.folder / "benchmarks", dirs_exist_ok=True)
    shutil.copytree(ROOT / "src/tunewatch_subjects", project.folder / "src/tunewatch_subjects")
    project.configure({"preload": list(DEFAULT_PRELOAD)})
    return project
