"""Pins, labels, and what is imported from where."""

import shutil
import sysconfig

import pytest
from projects import LIGHT, Project, packaged, write_wheel

from tunewatch.core.stack import installed_version
from tunewatch.stacks.pins import parse_matrix

USES = """
import tunewatch

class Uses(tunewatch.Benchmark):
    def build(self):
        import torch
        {}
        return tunewatch.Step(lambda: torch.empty(SIZE, dtype=torch.uint8))
"""
# For what does not depend on preloading. SIZE is in kilobytes.
USES_LIGHTLY = f"""{LIGHT}
class Uses(_Light):
    digits = -3

    def build(self):
        %s
        return tunewatch.Step(lambda: bytes(1000 * SIZE))
"""


def use_lightly(project, statement, **conf):
    project.configure({"preload": []}, **conf)
    project.write("benchmarks/cases.py", USES_LIGHTLY % statement)


def summary(results, unit=1000):
    return [
        (each["status"], each["reason"] or each["metrics"]["peak_memory"] / unit)
        for each in results
    ]


@pytest.fixture
def wheels(project, tmp_path):
    """A folder of wheels that only pip's configuration names, which uv does not read."""
    project.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "wheels")}
    return tmp_path / "wheels"


@pytest.mark.parametrize(
    ("name", "version", "meant"),
    [
        ("torch", "2.13.0+cpu", "torch==2.13.0+cpu"),
        ("triton", "3.9.0.post1", "triton==3.9.0.post1"),
        ("peft", ">=0.17", "peft>=0.17"),
        ("pip+liger-kernel[extra]", "0.8.7", "liger-kernel[extra]==0.8.7"),
        ("peft", "", "peft"),
    ],
)
def test_the_matrix_means_what_it_says(name, version, meant):
    assert [str(pin) for pin in parse_matrix({name: version})] == [meant]


@pytest.mark.outer
def test_each_pin_is_what_gets_imported_and_torch_is_never_reinstalled(project, wheels):
    for version, source in {"0.1": "SIZE = 10", "0.2": "SIZE = 20", "0.3": "import gone"}.items():
        write_wheel(wheels, "peft", version, source, requires=["torch"])
    matrix = {"peft": ["0.1", "0.2", "0.3"], "torch": [installed_version("torch")]}
    project.configure({"preload": ["peft"]}, matrix={"req": matrix})
    project.commit({"benchmarks/cases.py": USES.format("from peft import SIZE")})
    project.asv("run", code=2)
    first, second, third = project.records()
    for record, version, size in ((first, "0.1", 10), (second, "0.2", 20)):
        assert record.pins["peft"] == f"=={version}"
        assert record.outcome.versions["peft"] == version
        assert record.outcome.metrics["peak_memory"].value == size
    assert third.outcome.status == "incompatible"
    assert (
        third.outcome.reason == "peft does not import: ModuleNotFoundError: No module named 'gone'"
    )
    files = [path for path in (project.folder / ".asv/env").rglob("*") if not path.is_symlink()]
    assert sum(path.stat().st_size for path in files) < 5e6


@pytest.mark.outer
def test_a_version_other_than_the_label_is_an_error(project, wheels):
    write_wheel(wheels, "peft", "0.1", "SIZE = 10")
    project.write("vendored/peft.py", "SIZE, __version__ = 99, '0.9'")
    shadow = f"import sys; sys.path.insert(0, '{project.folder}/vendored'); from peft import SIZE"
    use_lightly(project, shadow, matrix={"req": {"peft": "0.1"}})
    (result,) = project.results(code=3)
    assert (result["status"], result["metrics"]) == ("failed", {})
    assert result["reason"] == "the run is labelled peft==0.1, but it imported 0.9"


@pytest.mark.outer
def test_an_upgrade_during_a_run_does_not_relabel_what_was_preloaded(project, tmp_path):
    write_wheel(tmp_path, "peft", "0.1", "SIZE = 10")
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    project.variables["PYTHONPATH"] = str(tmp_path / "site")
    project.variables["TUNEWATCH_ALLOW_WRITES"] = str(tmp_path / "site")
    metadata = tmp_path / "site/peft-0.1.dist-info/METADATA"
    upgrade = f"open('{metadata}', 'w').write('Name: peft\\nVersion: 0.2')"
    project.configure({"preload": ["peft"]})
    project.commit({"benchmarks/cases.py": USES.format(f"from peft import SIZE; {upgrade}")})
    project.results()
    (record,) = project.records()
    assert metadata.read_text().endswith("0.2")
    assert record.outcome.metrics["peak_memory"].value == 10
    assert record.outcome.versions["peft"] == "0.1"


@pytest.mark.outer
def test_a_pin_that_cannot_be_had_is_named(project, wheels):
    write_wheel(wheels, "peft", "0.1", "")
    project.configure(matrix={"req": {"peft": "0.4"}})
    project.commit()
    (line,) = project.asv("run", code=2).stderr.splitlines()
    assert "peft has no release '0.4': the nearest are 0.1" in line


@pytest.mark.outer
def test_the_subject_comes_from_each_commit_and_the_instrument_never_does(project):
    project.configure(project="tunewatch")
    project.commit()
    project.commit(
        {
            "pyproject.toml": packaged("tunewatch"),
            "src/tunewatch/__init__.py": "raise SystemExit('an old instrument')",
            "benchmarks/cases.py": "raise SystemExit('an old benchmark')",
        }
    )
    project.commit({"src/tunewatch_subjects/__init__.py": "OTHER = 1"})
    project.commit({"src/tunewatch_subjects/__init__.py": "SIZE = 30"})
    project.commit({"src/tunewatch_subjects/__init__.py": "import missing_module"})
    project.commit({"pyproject.toml": "[project"})
    project.write("pyproject.toml", packaged("tunewatch"))
    project.write("benchmarks/cases.py", USES.format("from tunewatch_subjects import SIZE"))
    project.write("src/tunewatch_subjects/__init__.py", "SIZE = 40")
    found = summary(project.results("trunk", code=1), unit=1)
    assert found[:5] == [
        ("skipped", "this commit lacks tunewatch_subjects"),
        ("skipped", "this commit lacks tunewatch_subjects"),
        ("skipped", "this commit lacks tunewatch_subjects.SIZE"),
        ("ok", 30),
        ("failed", "ModuleNotFoundError: No module named 'missing_module'"),
    ]
    assert found[5][1].startswith("this commit does not build: pyproject.toml is not valid")
    (edited,) = project.results()
    assert (edited["metrics"]["peak_memory"], edited["dirty"]) == (40, True)


@pytest.mark.outer
def test_a_project_that_is_itself_preloaded_is_imported_anew_for_each_commit(project):
    project.configure({"preload": ["peft"]}, project="peft")
    project.commit({"benchmarks/cases.py": USES.format("from peft import SIZE")})
    for size in (1, 2):
        pyproject = packaged("peft").replace("1.0", f"{size}.0")
        project.commit({"pyproject.toml": pyproject, "src/peft/__init__.py": f"SIZE = {size}"})
    results = project.results("HEAD~2..HEAD")
    assert summary(results, unit=1) == [("ok", 1), ("ok", 2)]
    assert [each["versions"]["peft"] for each in results] == ["1.0", "2.0"]


@pytest.mark.outer
def test_a_project_without_packaging_is_used_as_it_lies(project):
    use_lightly(project, "from sizes import SIZE")
    project.commit({"sizes.py": "SIZE = 7"})
    project.write("sizes.py", "SIZE = 8")
    assert summary(project.results("HEAD")) == [("ok", 7)]


@pytest.mark.outer
def test_a_namespace_package_and_a_file_that_git_does_not_know(project):
    use_lightly(project, "from space.sizes import SIZE")
    project.commit({"src/space/other.py": ""})
    project.write("src/space/sizes.py", "SIZE = 9")
    (result,) = project.results()
    assert (result["metrics"]["peak_memory"], result["dirty"]) == (9000, True)
    assert not (project.folder / ".asv/results").exists()


@pytest.mark.outer
def test_a_build_command_of_the_project_is_used(project):
    build = [
        "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}/lib"
    ]
    use_lightly(project, "from demo import SIZE", build_command=build)
    project.commit({"lib/pyproject.toml": packaged(), "lib/demo/__init__.py": "SIZE = 1"})
    project.commit({"lib/demo/__init__.py": "SIZE = 2"})
    assert summary(project.results("trunk")) == [("ok", 1), ("ok", 2)]


@pytest.mark.outer
def test_a_build_command_that_fails_costs_its_commit_alone(project):
    copy = 'python -c "import shutil, sys; shutil.copy(*sys.argv[1:])" demo.py '
    site = sysconfig.get_path("purelib", "venv", {"base": "{env_dir}"})
    commands = {"build_command": [], "install_command": copy + site, "uninstall_command": []}
    use_lightly(project, "from demo import SIZE")
    project.configure({"preload": [], "subjects": ["demo"]}, **commands)
    project.commit()
    project.commit({"demo.py": "SIZE = 2"})
    (status, reason), built = summary(project.results("trunk", code=1))
    assert status == "failed" and "does not build: FileNotFoundError" in reason
    assert built == ("ok", 2)


@pytest.mark.outer
def test_a_commit_comes_with_its_submodules(project, tmp_path):
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other")
    other.commit({"sizes.py": "SIZE = 6", "__init__.py": ""})
    use_lightly(project, "from vendored.sizes import SIZE")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", other.folder, "vendored")
    project.commit()
    assert summary(project.results("HEAD")) == [("ok", 6)]


@pytest.mark.outer
def test_matrix_variables_reach_the_case_and_label_its_record(project):
    matrix = {"env_nobuild": {"SIZE": ["3", "4"]}}
    use_lightly(project, "import os; SIZE = int(os.environ['SIZE'])", matrix=matrix)
    results = project.results()
    assert summary(results) == [("ok", 3), ("ok", 4)]
    assert [each["variables"] for each in results] == [{"SIZE": "3"}, {"SIZE": "4"}]
