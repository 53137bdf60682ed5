"""A class's `preloads`, which a branch of the fork server imports."""

import pytest
from projects import is_running, knowing_server

pytestmark = pytest.mark.outer

CASES = knowing_server("""
import os, sys, tunewatch

class Plain(tunewatch.Benchmark):
    param_names, params = ["n"], [[1, 2]]

    def build(self, n):
        extra = sys.modules.get("extra")
        figures = {"release": getattr(extra, "RELEASE", 0), "server": SERVER}
        return tunewatch.Step(lambda: None, figures=lambda: figures)

class More(Plain):
    preloads = ["extra"]
""")


def seen(project):
    return [
        (record.case.benchmark, record.outcome.figures["release"])
        for record in sorted(project.records(), key=lambda record: record.started)
    ]


@pytest.fixture
def project(project):
    project.configure({"budget": 0.01})
    project.write("benchmarks/cases.py", CASES)
    return project


def test_only_the_class_has_them_and_each_commit_imports_them_once(project, tmp_path):
    imports = tmp_path / "imports"
    project.commit()
    for release in (1, 2):
        noting = f"RELEASE = {release}\nprint(RELEASE, file=open({str(imports)!r}, 'a', 1))"
        project.commit({"extra.py": noting})
    project.tunewatch("run", "HEAD~2..HEAD")
    assert sorted(imports.read_text().split()) == ["1", "2"]
    more = [("cases.More", release) for release in (1, 1, 2, 2)]
    assert sorted(seen(project)) == more + [("cases.Plain", 0)] * 4
    servers = {int(record.outcome.figures["server"]) for record in project.records()}
    assert not any(map(is_running, servers))


def test_one_that_crashes_costs_no_case(project):
    project.write("extra.py", "import os; os.abort()")
    assert [each["status"] for each in project.results()] == ["ok"] * 4
