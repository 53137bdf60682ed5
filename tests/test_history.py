import json
import shutil
import socket
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import RECORD

from tunewatch.api.exit_codes import run_code
from tunewatch.core.case import Case
from tunewatch.core.device import Device, Gpu
from tunewatch.core.errors import UsageError
from tunewatch.core.machine import this_machine
from tunewatch.core.metric import Measurement
from tunewatch.core.record import Outcome, Record
from tunewatch.core.status import Status
from tunewatch.history import History

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    name=st.text(),
    params=st.dictionaries(st.text(), st.text() | st.integers() | NUMBERS | st.none()),
    status=st.sampled_from(Status),
    samples=st.lists(NUMBERS),
)
def test_any_record_comes_back_as_it_was_stored(tmp_path_factory, name, params, status, samples):
    outcome = Outcome(status, name, {"time": Measurement(1.0, "s", samples)})
    record = replace(RECORD, case=Case(name, params), outcome=outcome)
    history = History(tmp_path_factory.mktemp("history"))
    assert history.add(record).resolve().parents[2] == history.folder
    assert list(history.records()) == [record]


def test_measuring_again_adds_and_histories_merge_by_copying(tmp_path):
    ours, theirs = History(tmp_path / "ours"), History(tmp_path / "theirs")
    for history in (ours, ours, theirs):
        history.add(RECORD)
    shutil.copytree(theirs.folder, ours.folder, dirs_exist_ok=True)
    assert list(ours.records()) == [RECORD] * 3


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "Expecting value"),
        ("[1]", "not a tunewatch record"),
        ('{"format": 1}', "missing or malformed"),
        ('{"format": 2}', "upgrade tunewatch"),
    ],
)
def test_a_file_that_is_no_record_is_named_and_left(tmp_path, caplog, content, said):
    history = History(tmp_path)
    history.add(RECORD)
    (tmp_path / "odd.json").write_text(content)
    assert list(history.records()) == [RECORD]
    assert "odd.json" in caplog.text
    assert said in caplog.text
    assert (tmp_path / "odd.json").read_text() == content


def test_fields_from_a_later_release_are_passed_over():
    assert Record.from_json(json.loads(json.dumps(RECORD.to_json())) | {"new": 1}) == RECORD


def test_a_write_that_fails_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        History(tmp_path).add(RECORD)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_machine_is_its_hardware_and_not_its_name(monkeypatch):
    gpu = Gpu("NVIDIA H100", "GPU-1", "580.1", [9, 0])
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    here = this_machine(Device(gpu))
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    assert this_machine(Device(replace(gpu, uuid="GPU-2"), 1)).id == here.id
    assert here.id.startswith("nvidia-h100-")
    others = [this_machine(Device()), this_machine(Device(replace(gpu, driver="590.1")))]
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert here.id not in [each.id for each in (*others, this_machine(Device(gpu)))]


@pytest.mark.parametrize(
    ("before", "now", "beside", "code"),
    [
        (None, "ok", "skipped", 0),
        (None, "skipped", "skipped", 3),
        (None, "failed", "skipped", 3),
        (None, "failed", "ok", 1),
        ("ok", "timeout", "skipped", 1),
        ("failed", "failed", "ok", 0),
        ("wrong", "wrong", "ok", 1),
    ],
)
def test_exit_codes(tmp_path, before, now, beside, code):
    history = History(tmp_path)
    if before:
        history.add(replace(RECORD, outcome=Outcome(Status(before))))
    later = replace(RECORD, started="2026-01-02T00:00:00.000000+00:00")
    records = [
        replace(later, outcome=Outcome(Status(now))),
        replace(later, case=Case("other.Case"), outcome=Outcome(Status(beside))),
    ]
    for record in records:
        history.add(record)
    assert run_code(records, history) == code
