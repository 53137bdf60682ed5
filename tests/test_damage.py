"""Damaged histories and hostile machines. No crash may have a regression's exit code."""

import errno
import fcntl
import json
import os
import sys
from dataclasses import replace

import pytest
from index import USES_LIBRARY_LIGHTLY, library
from records import RECORD
from sites import record, whole

import tunewatch
from tunewatch.core.device import Device
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.history import History, reader
from tunewatch.runners.locks import holding


@pytest.fixture
def history(project):
    return History(project.folder / "history")


def seen_by_each_command(project):
    """Return how many records `publish` and `load_history` see, and what `report` warns of."""
    published = json.loads(project.tunewatch("publish", "--json", "--fresh").stdout)["records"]
    loaded = len(tunewatch.load_history(project=project.folder).rows)
    return published, loaded, project.tunewatch("report").stderr


@pytest.mark.parametrize(
    "damage",
    [
        {"metrics": {"time": {"value": None, "unit": "s"}}},
        {"metrics": {"time": {"value": "1.0", "unit": "s"}}},
        {"metrics": None},
        {"versions": None},
        {"versions": {"torch": 2}},
        {"pins": "none"},
        {"params": {"size": [1]}},
        {"started": "yesterday"},
        {"tokens": "many"},
        {"machine": {"cpu": None, "threads": 2}},
    ],
)
def test_a_record_with_a_wrong_value_is_named_and_left_out(project, history, damage):
    history.add(record(0))
    (file := history.add(record(1))).write_text(json.dumps(record(1).to_json() | damage))
    published, loaded, warned = seen_by_each_command(project)
    assert (published, loaded) == (1, 1) and file.name in warned


def test_a_linked_folder_is_read_once_and_an_unreadable_one_is_named(project, history, tmp_path):
    history.add(record(0))
    History(tmp_path / "elsewhere").add(record(1))
    for name, target in {"a": "elsewhere", "b": "elsewhere", "gone": "nowhere"}.items():
        (history.folder / name).symlink_to(tmp_path / target)
    (history.folder / "loop").symlink_to(history.folder)
    published, loaded, warned = seen_by_each_command(project)
    assert (published, loaded) == (2, 2) and "history/gone" in warned


def test_a_folder_that_may_not_be_listed_is_named(history, monkeypatch, caplog):
    locked, listdir = history.add(record(0)).parent, os.listdir

    def refusing(folder):
        if folder == locked:
            raise PermissionError(errno.EACCES, "Permission denied")
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", refusing)
    assert not list(history.records()) and f"{locked}: Permission denied" in caplog.text


def test_a_file_name_that_is_not_utf_8_leaves_a_record_that_all_can_read(project, history):
    failed = replace(RECORD, outcome=Outcome(Status.FAILED, os.fsdecode(b"no caf\xe9.txt")))
    history.add(failed), history.add(record(0))
    # Earlier releases stored the name as it was.
    history.add(RECORD).write_text(json.dumps(failed.to_json()))
    assert seen_by_each_command(project) == (3, 3, "")
    assert "caf\\\\udce9" in json.dumps(whole(project.folder / "html")[1])


def test_a_report_on_one_case_reads_one_record_of_each_other(project, history, monkeypatch):
    for night in range(5):
        for name in ("kernels.Wanted", "kernels.Other", "kernels.Third"):
            history.add(record(night, benchmark=name))
    read, content = [], reader._content
    monkeypatch.setattr(reader, "_content", lambda *file: read.append(file) or content(*file))
    assert "kernels.Wanted" in project.tunewatch("report", "-b", "Wanted").stdout
    assert len(read) == 5 + 2
    assert "'kernels.Other'" in project.tunewatch("report", "-b", "kernels.Otter", code=2).stderr


@pytest.mark.parametrize("command", ["sweep fastlib 1.0", "compare installed fastlib==1.0"])
@pytest.mark.parametrize(
    ("fault", "code"), [(OSError(errno.ENOSPC, "No space left on device"), 2), (KeyError("a"), 4)]
)
def test_no_crash_passes_for_a_regression(world, project, monkeypatch, command, fault, code):
    def fail(*_):
        raise fault

    world.install("fastlib", "1.0")
    monkeypatch.setattr("made_up._Installation.install", fail)
    said = project.tunewatch(*command.split(), code=code).stderr
    assert said.startswith("tunewatch: No space left") if code == 2 else "no verdict" in said


@pytest.mark.outer
def test_a_case_that_finds_the_disk_full_is_no_verdict_on_a_release(project, index):
    index.install("fastlib", "1.0", library())
    index.release("fastlib", "1.1", "with open('/dev/full', 'w') as file: file.write('.')")
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": USES_LIBRARY_LIGHTLY})
    said = project.tunewatch("compare", "installed", "fastlib==1.1", code=2).stderr
    assert "out of disk space" in said


@pytest.mark.outer
def test_a_reader_that_goes_away_is_no_regression(project, history):
    history.add(record(0))
    reading, writing = os.pipe()
    os.close(reading)
    assert not project.call("tunewatch", "report", "--json", stdout=writing, code=141).stderr
    os.close(writing)


@pytest.mark.outer
def test_a_read_only_checkout_is_measured_into_another_history(
    project, index, tmp_path, monkeypatch
):
    index.install("fastlib", "1.0", library())
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": USES_LIBRARY_LIGHTLY})
    # Permissions would not stop root.
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).startswith(str(project.folder)))
    (result,) = project.results("HEAD", "--history", str(tmp_path / "elsewhere"))
    assert result["status"] == "ok" and not (project.folder / ".asv").exists()


def test_on_windows_one_sentence_says_what_is_supported(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    (line,) = project.tunewatch("run", code=2).stderr.splitlines()
    assert "runs on Linux" in line
    with pytest.raises(tunewatch.UsageError, match="runs on Linux"):
        tunewatch.run()


@pytest.mark.outer
def test_importing_it_needs_nothing_that_windows_lacks(project):
    project.write("check.py", "import sys; sys.modules['fcntl'] = None; import tunewatch.cli")
    project.variables["PYTHONPATH"] = str(project.folder)
    assert not project.call("check").stderr


def test_a_lock_works_where_only_a_writer_may_take_it_as_on_nfs(tmp_path, monkeypatch, caplog):
    flock = fcntl.flock

    def as_on_nfs(file, operation):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setenv("TUNEWATCH_LOCKS", str(tmp_path))
    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    for _ in range(2):
        with (
            holding(Device(), pytest.fail),
            next(tmp_path.iterdir()).open("w") as other,
            pytest.raises(BlockingIOError),
        ):
            flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not caplog.text


def test_a_repository_that_git_distrusts_is_not_taken_for_none(world, project):
    project.variables |= {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_NOSYSTEM": "1"}
    for command in ("run", "nightly", "init"):
        assert "--add safe.directory" in project.tunewatch(command, code=2).stderr


@pytest.mark.parametrize("command", ["run", "publish", "report"])
@pytest.mark.parametrize("name", ["tunewach", "TuneWatch", "tune_watch"])
def test_a_misspelt_section_is_refused_by_every_command(project, command, name):
    project.configure(**{name: {}})
    assert 'did you mean "tunewatch"?' in project.tunewatch(command, code=2).stderr
