"""Under every way of isolating, a run sees its own changes and the user's files stay unchanged."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import file_operations
import pytest
from guarded import play, snapshot
from projects import LIGHT, Project

pytestmark = [pytest.mark.outer, pytest.mark.usefixtures("way")]


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_OPERATION_SEEDS", 3))))
def test_random_operations_work_as_unguarded_and_change_nothing(project, tmp_path, seed):
    folders = [project.folder / "inside", tmp_path / "outside"]
    for folder in folders:
        file_operations.plant_tree(folder)
    (reports := tmp_path / "reports").mkdir()
    project.variables["TUNEWATCH_ALLOW_WRITES"] = str(reports)
    before, source = snapshot(*folders), Path(file_operations.__file__).read_text()
    play(project, source, seed, reports / "guarded", "inside", folders[1])
    assert snapshot(*folders) == before
    command = [sys.executable, ".asv/play.py", str(seed), reports / "plain", "inside", folders[1]]
    subprocess.run(command, cwd=project.folder, check=True, capture_output=True)
    assert snapshot(*folders) != before
    guarded, plain = ((reports / name).read_text().splitlines() for name in ("guarded", "plain"))
    assert guarded == plain


TOOLS = """
set -e
chmod 600 data/rows.txt "$1/model.bin"; chown "$(id -u)" data/rows.txt; touch data/rows.txt
cp data/rows.txt out/new; mkdir -p out/run1/deep; echo fresh > out/old
cp out/old "$2/installed.py"; rm -r "$3/models--mine" "$4/theirs"; echo left > /dev/shm/left-$5
find data out -type f | sort | xargs; tar -cf - data | tar -tf - | sort | xargs; cat out/old
printf '#!/bin/sh\\ncat "$(dirname "$0")/../../data/rows.txt"\\n' > out/run1/made.sh
chmod +x out/run1/made.sh; out/run1/made.sh; cd out/run1; /bin/pwd
"""


def test_other_programs_work_and_change_nothing(project, tmp_path, in_memory):
    project.commit({"data/rows.txt": "rows\n", "out/old": "stale"})
    packages, hub = tmp_path / "env/lib/python3.11/site-packages", project.home / "hub"
    theirs = (tmp_path / "elsewhere/model.bin", packages / "installed.py", in_memory / "theirs")
    for file in (*theirs, hub / "models--mine/blobs/weights"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("the user's")
    project.variables |= {"HF_HUB_CACHE": str(hub), "PYTHONPATH": str(packages)}
    watched = [project.folder, tmp_path / "elsewhere", packages, hub, in_memory]
    before = snapshot(*watched)
    result = play(project, TOOLS, *watched[1:], in_memory.name, name="play.sh")
    assert result["said"] == [
        "data/rows.txt out/new out/old",
        "data/ data/rows.txt",
        "fresh",
        "rows",
        f"{project.folder}/out/run1",
    ]
    assert snapshot(*watched) == before
    assert not Path(f"/dev/shm/left-{in_memory.name}").exists()
    assert not list(Path("/dev/shm").glob(f"tunewatch-*-{os.getpid()}-*"))


LIBRARIES = """
import multiprocessing.connection, os, sqlite3, sys, tempfile, threading
import pyarrow, pyarrow.feather, sqlalchemy
elsewhere = sys.argv[1]
pyarrow.feather.write_feather(pyarrow.table({"x": [1]}), f"{elsewhere}/table.feather")
assert pyarrow.feather.read_table(f"{elsewhere}/table.feather")["x"].to_pylist() == [1]
with sqlalchemy.create_engine(f"sqlite:///{elsewhere}/runs.db").begin() as database:
    database.execute(sqlalchemy.text("insert into runs values (2)"))
logged = sqlite3.connect(f"{elsewhere}/runs.db", isolation_level=None)
assert logged.execute("pragma journal_mode=wal").fetchall() == [("wal",)]
logged.execute("insert into runs values (3)")
print(sqlite3.connect(f"{elsewhere}/runs.db").execute("select sum(n) from runs").fetchone()[0])
with tempfile.NamedTemporaryFile("w", delete=False) as draft:
    draft.write("moved")
os.replace(draft.name, f"{elsewhere}/moved")
with multiprocessing.connection.Listener() as listener:
    threading.Thread(target=lambda: listener.accept().send("own socket")).start()
    print(multiprocessing.connection.Client(listener.address).recv())
"""


def test_native_libraries_write_in_the_sandbox(project, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    sqlite3.connect(elsewhere / "runs.db").executescript(
        "create table runs (n); insert into runs values (1)"
    )
    before = snapshot(elsewhere)
    assert play(project, LIBRARIES, elsewhere)["said"][-2:] == ["6", "own socket"]
    assert snapshot(elsewhere) == before


OPEN_FILES = """
import contextlib, os
for name, change in {"copied": lambda name: open(name, "a").close(), "removed": os.unlink}.items():
    original = os.open(name, os.O_RDONLY)
    change(name)
    for attempt in (
        lambda: os.fchmod(original, 0o600),
        lambda: os.utime(original, (1, 1)),
        lambda: os.setxattr(original, "user.note", b"mine"),
        lambda: os.chmod(f"/proc/self/fd/{original}", 0o600),
        lambda: open(f"/proc/self/fd/{original}", "w").close(),
    ):
        with contextlib.suppress(OSError):
            attempt()
print(oct(os.stat("copied").st_mode))
"""


def test_a_file_that_was_opened_before_its_change_stays_safe(project):
    project.commit({"copied": "mine", "removed": "mine"})
    before = snapshot(project.folder)
    assert play(project, OPEN_FILES)["said"] == ["0o100600"]
    assert snapshot(project.folder) == before


CHANGED_LIBRARY = """
import importlib, pathlib, sys
sys.path.insert(0, sys.argv[1])
import installed
pathlib.Path(installed.__file__).write_text("VALUE = 'changed by the run'")
print(installed.VALUE, importlib.reload(installed).VALUE, sep=", then ")
"""


def test_a_run_sees_its_own_change_to_a_library(project, tmp_path):
    (packages := tmp_path / "lib/python3.11/site-packages").mkdir(parents=True)
    (packages / "installed.py").write_text("VALUE = 'installed'")
    assert play(project, CHANGED_LIBRARY, packages)["said"] == [
        "installed, then changed by the run"
    ]
    assert (packages / "installed.py").read_text() == "VALUE = 'installed'"


MAPS = """
import subprocess, numpy
def mapped_file(array):
    return next(row for row in open("/proc/self/maps") if row.startswith(f"{array.ctypes.data:x}"))
tokens = numpy.memmap("tokens.bin", dtype="uint16")
print(tokens[:3].sum(), tokens.mode, mapped_file(tokens).split()[1])
numpy.asarray(tokens)[1] = 5
print(numpy.fromfile("tokens.bin", "uint16", 3), mapped_file(tokens).split()[1])
tokens[2] = 7
print(*subprocess.check_output(["od", "-An", "-tu2", "-N6", "tokens.bin"], text=True).split())
"""


def test_a_memory_map_is_copied_only_once_it_is_written(project):
    with (project.folder / "tokens.bin").open("wb") as file:
        file.write(b"\1\0")
        file.truncate(32 << 20)
    assert play(project, MAPS)["said"] == ["1 r+ rw-p", "[1 5 0] rw-s", "1 5 7"]
    assert (project.folder / "tokens.bin").read_bytes()[:6] == b"\1\0\0\0\0\0"


CACHES = """
import os, pathlib, shutil, sys
os.environ["HF_HOME"] = sys.argv[1]
from huggingface_hub.constants import HF_HUB_CACHE
print(HF_HUB_CACHE)
hub, kernels = pathlib.Path(HF_HUB_CACHE), pathlib.Path(os.environ["TRITON_CACHE_DIR"])
for name in ("new/blobs/whole", "new/blobs/half.incomplete", "old/blobs/whole"):
    (file := hub / f"models--{name}").parent.mkdir(parents=True, exist_ok=True)
    file.write_text("downloaded")
(hub / "models--new/snapshots/1").mkdir(parents=True)
(hub / "models--new/snapshots/1/model.bin").symlink_to("../../blobs/whole")
shutil.rmtree(kernels)
(kernels / ("K" * 52)).mkdir(parents=True)
(kernels / ("K" * 52) / "new.cubin").write_text("compiled")
(kernels / "checkpoint.pt").write_text("no entry")
pathlib.Path(os.environ["TORCH_HOME"], "checkpoint.pt").write_text("no cache")
"""


def test_caches_gain_entries_and_lose_none(project, tmp_path):
    own_home, kernels = tmp_path / "hf", tmp_path / "kernels"
    for file in (own_home / "hub/models--old/blobs/whole", kernels / "old.cubin"):
        file.parent.mkdir(parents=True)
        file.write_text("the user's")
    project.variables |= {"TRITON_CACHE_DIR": str(kernels), "TORCH_HOME": str(tmp_path)}
    assert play(project, CACHES, own_home)["said"] == [f"{own_home}/hub"]
    files = (path for top in (own_home, kernels) for path in top.rglob("*") if path.is_file())
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in files} == {
        "hf/hub/models--old/blobs/whole": "the user's",
        "hf/hub/models--new/blobs/whole": "downloaded",
        "hf/hub/models--new/snapshots/1/model.bin": "downloaded",
        "kernels/old.cubin": "the user's",
        f"kernels/{'K' * 52}/new.cubin": "compiled",
    }
    assert not (tmp_path / "checkpoint.pt").exists()


@pytest.mark.parametrize("place", ["in a cache", "is a cache", "in shared memory"])
def test_a_commits_files_never_reach_the_working_tree(project, in_memory, place):
    if place == "in shared memory":
        variables, project = project.variables, Project(in_memory)
        project.variables = variables
    else:
        cache = project.folder if place == "is a cache" else project.folder.parent
        names = ("TORCH_HOME", "HF_HUB_CACHE", "TRITON_CACHE_DIR")
        project.variables |= dict.fromkeys(names, str(cache))
    old = project.commit({"value": "old\n", "hub/gone": "gone\n"})
    (project.folder / "hub/gone").unlink()
    project.commit({"value": "new\n", "added": "added\n"})
    project.write("value", "uncommitted\n")
    before = snapshot(project.folder)
    shown = "cat value hub/gone; test ! -e added"
    result = play(project, shown, name="play.sh", options=["--with", f"commit={old}"])
    assert result["said"] == ["old", "gone"]
    assert snapshot(project.folder) == before


def test_a_commits_bytecode_is_not_kept_for_the_working_tree(project, tmp_path):
    project.variables["PYTHONPYCACHEPREFIX"] = str(bytecode := tmp_path / "bytecode")
    old = project.commit({"mine.py": "print('old')"})
    project.write("mine.py", "print('new')")
    importing = "import sys; sys.path.append('.'); import mine"
    assert play(project, importing, options=["--with", f"commit={old}"])["said"] == ["old"]
    assert not list(bytecode.rglob("mine.*"))
    assert play(project, importing)["said"] == ["new"] and list(bytecode.rglob("mine.*"))


def test_links_submodules_and_modes_are_the_commits_own(project, tmp_path):
    (tmp_path / "library").mkdir()
    library = Project(tmp_path / "library")
    library.commit({"loss": "old loss\n"})
    project.git(
        "-c", "protocol.file.allow=always", "submodule", "add", library.folder.as_uri(), "lib"
    )
    for name, text in {
        "a/sign": "a\n",
        "b/sign": "b\n",
        "turns": "a file\n",
        "hidden": "1\n",
    }.items():
        project.write(name, text)
    (project.folder / "current").symlink_to("a")
    (project.folder / "through").symlink_to("a/sign")
    project.write("tool", "#!/bin/sh\necho tool\n")
    (project.folder / "tool").chmod(0o755)
    old = project.commit()
    (project.folder / "current").unlink()
    (project.folder / "current").symlink_to("b")
    (project.folder / "tool").chmod(0o644)
    (project.folder / "turns").unlink()
    project.write("lib/loss", "new loss\n")
    project.git("-C", "lib", "commit", "--all", "--message", "Negate the loss")
    project.commit({"a/sign": "edited\n", "turns/into": "a folder\n"})
    project.git("update-index", "--assume-unchanged", "hidden")
    project.write("hidden", "2\n")
    before = snapshot(project.folder)
    shown = "cat current/sign through lib/loss turns hidden; ./tool"
    result = play(project, shown, name="play.sh", options=["--with", f"commit={old}"])
    assert result["said"] == ["a", "a", "old loss", "a file", "1", "tool"]
    assert snapshot(project.folder) == before
    shutil.rmtree(project.folder / "lib")
    refused = project.tunewatch("run", old + "^!", "--", ".asv/play.sh", code=2).stderr
    assert f"the submodule {project.folder}/lib lacks its commit" in refused


WRITING_STEP = """
import os, pathlib, subprocess

class Saves(_Light):
    def build(self):
        def save():
            assert pathlib.Path("out/model.bin").read_text() == "trained for a week"
            pathlib.Path("draft").write_text("one step")
            os.replace("draft", "out/model.bin")
            pathlib.Path(os.environ["ELSEWHERE"]).write_text("one step")
            subprocess.run("cat out/model.bin > out/copy && chmod 0 out", shell=True, check=True)

        return tunewatch.Step(save)

class ByHand:
    def track_save(self):
        return pathlib.Path("out/model.bin").write_text("one step")
"""


def test_a_step_writes_only_in_its_sandbox(project, tmp_path):
    project.configure({"preload": []})
    project.commit({"benchmarks/saves.py": LIGHT + WRITING_STEP})
    project.write("out/model.bin", "trained for a week")
    project.variables["ELSEWHERE"] = str(elsewhere := tmp_path / "elsewhere.bin")
    elsewhere.write_text("the user's")
    before = snapshot(project.folder / "out")
    assert [each["status"] for each in project.results("-b", "saves")] == ["ok", "ok"]
    assert snapshot(project.folder / "out") == before and elsewhere.read_text() == "the user's"
