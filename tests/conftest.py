import pytest
from index import Index
from projects import Project

from tunewatch.core.device import find_gpus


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
