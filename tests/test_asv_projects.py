"""What an asv project and its checkout may bring along."""

import json
import shutil
import sysconfig
from pathlib import Path

import pytest
from projects import LIGHT, Project, is_running, packaged, wait_for

pytestmark = pytest.mark.outer


def benchmark(body, more="", parameters=""):
    return f"""{LIGHT}
import os, pathlib, subprocess

class Uses(_Light):
    digits = -3
    {more}

    def build(self{parameters}):
        {body}
        return tunewatch.Step(lambda: bytes(1000 * SIZE))
"""


@pytest.fixture
def write(project):
    def commit(source, settings=(), files=(), **conf):
        project.configure({"preload": []} | dict(settings), **conf)
        return project.commit({"benchmarks/cases.py": source, **dict(files)})

    return commit


def sizes(project, *arguments):
    return [each["metrics"]["peak_memory"] // 1000 for each in project.results(*arguments)]


def test_a_benchmark_reads_the_projects_files_and_leaves_none(project, write):
    body = "SIZE = int(open('output/size.txt').read()); open('litter', 'w')"
    plain = "\ndef track_size():\n    return int(open('output/size.txt').read())"
    write(benchmark(body) + plain, files={"output/size.txt": "7"})
    ours, theirs = project.results()
    assert (ours["metrics"]["peak_memory"], theirs["metrics"]["track_size"]) == (7000, 7)
    assert not project.git("status", "--short")


def test_setup_cache_runs_once_and_gives_its_value_and_its_files(project, write):
    more = """param_names, params = ["factor"], [[1, 2]]

    def setup_cache(self):
        with open(pathlib.Path.home() / "calls", "a") as calls:
            calls.write(".")
        pathlib.Path("made.txt").write_text("10")
        return {"size": 3}"""
    body = "SIZE = factor * cache['size'] + int(open('made.txt').read())"
    write(benchmark(body, more, ", cache: dict, factor: int"))
    assert sizes(project) == [13, 16] and (project.home / "calls").read_text() == "."
    assert sizes(project, "-p", "factor=5") == [25]


def test_a_setup_cache_that_raises_fails_its_cases(project, write):
    write(benchmark("SIZE = 1", "def setup_cache(self): raise OSError('no data')"))
    (result,) = project.results(code=3)
    assert (result["status"], result["reason"]) == ("failed", "OSError: no data")


def test_a_detached_process_ends_with_its_case(project, write):
    starting = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    write(benchmark(f"SIZE = 1; (pathlib.Path.home() / 'child').write_text(str({starting}))"))
    project.results()
    assert not is_running((project.home / "child").read_text())


def test_a_killed_run_leaves_no_temporary_folder(project, write, tmp_path):
    write(benchmark("(pathlib.Path.home() / 'begun').touch(); time.sleep(600)"))
    (scratch := tmp_path / "temporary").mkdir()
    project.variables["TMPDIR"] = str(scratch)
    with project.start("tunewatch", "run") as process:
        wait_for((project.home / "begun").exists)
        name = next(scratch.iterdir()).name
        process.kill()
    wait_for(lambda: not any(scratch.iterdir()))
    # If all of a run is killed at once, the next run clears up.
    (scratch / name).mkdir()
    project.call("tunewatch", "list")
    assert not any(scratch.iterdir())


def test_a_misspelt_module_to_preload_and_a_misspelt_subject_are_named(project, write):
    settings = {"preload": ["json.decodr", "numpyy", "json"], "subjects": ["my_kernel"]}
    write(benchmark("SIZE = 1"), settings, {"my_kernels.py": ""})
    said = project.tunewatch("run").stderr
    assert "'numpyy'" in said and "'json.decodr'" in said and "'json'" not in said
    assert "no 'my_kernel', which \"subjects\" names: did you mean 'my_kernels'?" in said


@pytest.mark.parametrize("value", ["abc12", "1234567890123456"])
def test_a_secret_of_the_matrix_is_shown_nowhere(project, write, value):
    body = "SIZE = len(os.environ['MY_API_KEY'])"
    write(benchmark(body), matrix={"env_nobuild": {"MY_API_KEY": [value]}})
    said = [project.tunewatch("run", "HEAD"), project.asv("run", "HEAD^!")]
    assert not any(value in each.stdout + each.stderr for each in said)
    assert project.records()[0].outcome.metrics["peak_memory"].value == 1000 * len(value)
    files = [
        each
        for name in ("history", ".asv/results")
        for each in project.folder.rglob(f"{name}/**/*.json")
    ]
    assert files and not any(value in f"{file}{file.read_text()}" for file in files)


@pytest.mark.parametrize("file", ["sizes.py", "untracked.py"])
def test_each_edit_inside_a_submodule_is_measured_anew(project, write, index, tmp_path, file):
    index.install("fastlib", "1.0")
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other")
    other.commit({"sizes.py": "SIZE = 6", "__init__.py": ""})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", other.folder, "vendored")
    write(benchmark(f"from vendored.{file.removesuffix('.py')} import SIZE"))
    for size in (70, 8):
        project.write(f"vendored/{file}", f"SIZE = {size}")
        (result,) = json.loads(project.tunewatch("sweep", "fastlib", "1.0", "--json").stdout)[
            "results"
        ]
        assert result["metrics"]["peak_memory"] == 1000 * size


def test_publishing_needs_no_local_branch_of_that_name(project, write):
    write(benchmark("SIZE = 1"), {"track": []}, branches=["main"])
    project.git("checkout", "--detach")
    for command in (["nightly"], ["publish", "--asv"]):
        assert "left as they are" not in project.tunewatch(*command).stderr
    project.asv("publish")
    assert (project.folder / "html/asv/index.html").exists()


BUILT_FROM_VARIABLE = """
import os, pathlib, setuptools, time
time.sleep(float(os.environ.get("SLEEP", 0)))
pathlib.Path("demo.py").write_text(f"SIZE = {os.environ.get('BUILT', 1)}")
setuptools.setup(name="demo", version="1", py_modules=["demo"])
"""


def test_each_cell_of_the_matrix_has_the_build_of_its_variables(project, write):
    files = {"setup.py": BUILT_FROM_VARIABLE}
    write(benchmark("from demo import SIZE"), files=files, matrix={"env": {"BUILT": ["3", "4"]}})
    assert sizes(project, "HEAD") == [3, 4]


def test_a_build_has_a_time_limit(project, write):
    conf = {"matrix": {"env": {"SLEEP": ["600"]}}, "install_timeout": 5}
    files, settings = {"setup.py": BUILT_FROM_VARIABLE}, {"subjects": ["demo"]}
    write(benchmark("from demo import SIZE"), settings, files, **conf)
    (result,) = project.results("HEAD", code=3)
    assert "does not build: it did not finish in 5 s" in result["reason"]


def test_a_build_command_that_calls_pip_installs_into_the_overlay(project, write):
    wheel = "pip wheel --no-deps --no-build-isolation"
    commands = {
        "uninstall_command": [],
        "build_command": wheel + " -w {build_cache_dir} {build_dir}",
        "install_command": "pip install --no-deps {wheel_file}",
    }
    files = {"pyproject.toml": packaged(), "src/demo/__init__.py": "SIZE = 2"}
    write(benchmark("from demo import SIZE"), files=files, **commands)
    assert sizes(project, "HEAD") == [2]
    assert not Path(sysconfig.get_path("purelib"), "demo").exists()


def test_what_asv_rm_removes_does_not_come_back(project, write, tmp_path):
    write(benchmark("SIZE = 1"))
    first, second = project.commit(), project.commit()
    project.results("HEAD~2..HEAD")
    shutil.copytree(project.folder / "history", tmp_path / "copy")
    project.asv("rm", "-y", f"commit_hash={first}")
    shutil.copytree(tmp_path / "copy", project.folder / "history", dirs_exist_ok=True)
    assert [record.source.commit for record in project.records()] == [second]
    assert "Kept 1 record" in project.asv("rm", "-y", "benchmark=*.time_step").stdout
    project.asv("rm", "-y", "benchmark=cases.Uses.*")
    assert json.loads(project.tunewatch("publish", "--json").stdout)["records"] == 0
