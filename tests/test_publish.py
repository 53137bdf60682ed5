"""What `publish` reads, what it keeps, and where it refuses to write."""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest
from projects import IDLE, ROOT, outer
from sites import changed_numerics, record, whole

from tunewatch.history import History, Journal
from tunewatch.report.site import cases as case_writer
from tunewatch.report.site.publish import Site, publish_dashboard


@pytest.fixture
def history(project):
    return History(project.folder / "history")


@pytest.fixture
def publish(project, history):
    def run(name="html"):
        publish_dashboard(history, Site(project.folder / name, "demo", None))
        return whole(project.folder / name)

    return run


def test_night_by_night_gives_what_one_publish_does(history, publish):
    for night in range(70):
        for size in range(1 + (night > 20)):
            history.add(record(night, 1 + (night > 50), params={"size": size}))
        if night in (0, 30, 31, 32, 63, 68):
            publish()
    (index, cases), (fresh_index, fresh_cases) = publish(), publish("other")
    assert cases == fresh_cases
    assert index["suspicions"] == fresh_index["suspicions"] != []


def test_only_new_records_are_parsed_even_after_a_checkout(history, publish, monkeypatch):
    old = [history.add(record(night)) for night in range(2)]
    publish()
    parse, read = Mock(wraps=case_writer.for_page), Mock(wraps=case_writer.checksum_of_files)
    monkeypatch.setattr(case_writer, "for_page", parse)
    monkeypatch.setattr(case_writer, "checksum_of_files", read)
    history.add(record(2))
    publish()
    assert (parse.call_count, read.call_count) == (1, 0)
    os.utime(old[0], (1, 1))
    assert [publish()[0]["cases"][0]["points"] for _ in range(2)] == [3, 3]
    assert (parse.call_count, read.call_count) == (1, 1)


def rewrite(file, old, new):
    """Edit a file as quietly as can be: it keeps its size and its time of modification."""
    before, text = file.stat(), file.read_text()
    assert old in text and len(old) == len(new)
    # The time of change moves only with the ticks of the system's clock.
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text(text.replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("with_new_record", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda file: rewrite(file, '"value":1.0', '"value":7.0'),
        lambda file: rewrite(file, "onerror", "ONERROR"),
        lambda file: file.write_text("damaged after it was read"),
        lambda file: file.rename(file.with_name("other.json")),
        lambda file: file.unlink(),
    ],
    ids=["figure", "text on its page", "damage", "name", "loss"],
)
def test_an_edited_record_is_noticed(history, publish, edit, with_new_record):
    first, _ = (history.add(record(night)) for night in range(2))
    ((_, before),) = publish()[1].items()
    edit(first)
    if with_new_record:
        history.add(record(2))
    published = publish()[1]
    assert published == publish("from nothing")[1]
    # A browser may keep a part for ever, so other contents need another name.
    assert next(iter(published.values()))["table"]["chunks"] != before["table"]["chunks"]


def test_an_edited_comparison_is_noticed(history, publish):
    history.add(record(0))
    Journal(history, "comparisons").add(changed_numerics(record(0), "1.0", "1.1").to_json())
    assert "is zero" in str(publish()[0]["changes"])
    rewrite(*Journal(history, "comparisons").files(), "is zero", "is tiny")
    assert "is tiny" in str(publish()[0]["changes"])


@pytest.mark.parametrize("damaged", ["cache.json", "parts/*.js"])
def test_a_damaged_cache_is_rebuilt(project, history, publish, damaged):
    history.add(record(0))
    publish()
    for file in project.folder.glob(f"html/data/{damaged}"):
        file.write_bytes(file.read_bytes()[:60])
    history.add(record(1))
    assert publish()[0]["cases"][0]["points"] == 2


def test_a_history_copied_into_itself_counts_once(history, publish):
    path = history.add(record(0))
    shutil.copytree(path.parent, history.folder / "copy")
    history.add(record(1))
    assert [publish()[0]["cases"][0]["points"] for _ in range(2)] == [2, 2]


def test_a_new_workload_or_machine_is_a_new_line_and_no_step(history, publish):
    for night in range(30):
        each = record(night, 1 + night // 10, benchmark_version=str(min(night // 10, 1)))
        history.add(replace(each, machine=replace(each.machine, threads=1 + night // 20)))
    index, cases = publish()
    labels = [[line["label"] for line in case["lines"]] for case in cases.values()]
    assert sorted(labels) == [["installed"], [f"installed, benchmark version {n}" for n in "01"]]
    assert index["suspicions"] == []


@pytest.mark.parametrize(
    ("pins", "nights", "along"),
    [
        ({"fastlib": "==1.1"}, [0, 0.1], "fastlib"),
        ({"fastlib": "==1.1"}, [1], "fastlib"),
        ({"fastlib": "==1.1"}, [1, 2, 3], None),
        ({}, [0, 0.1], "fastlib"),
        ({}, [0, 1], None),
    ],
)
def test_a_swept_case_opens_on_its_releases_until_it_has_a_history(
    history, publish, pins, nights, along
):
    for minor in (1, 2, 3):
        history.add(record(0, minor, pins={"fastlib": f"==1.{minor}"}))
    for night in nights:
        history.add(record(night + 0.01, pins=pins, commit=0))
    index, _ = publish()
    assert [each.get("along") for each in index["cases"]] == [along]


def test_the_example_history_shows_what_the_findings_say(tmp_path):
    example = History(ROOT / "docs/example-history")
    publish_dashboard(example, Site(tmp_path, "demo", None))
    index, cases = whole(tmp_path)
    steps = {
        (case["table"]["benchmark"], each["along"], release["version"])
        for each in index["cases"]
        if "along" in each
        for case in [cases[each["id"]]]
        for release in case["releases"][each["along"]]
        if {"device_time", "peak_memory"} & set(release["steps"])
    }
    assert steps == {
        *(("kernels.FusedLinearCrossEntropy", "liger-kernel", each) for each in ("0.6.2", "0.8.3")),
        ("fused.Kernels", "liger-kernel", "0.8.7"),
        *(("lora.Adapters", "peft", each) for each in ("0.19.0", "0.21.0", "0.22.0")),
    }
    assert sum(each.stat().st_size for each in example.folder.rglob("*.json")) < 3e6


@pytest.mark.outer
def test_it_needs_neither_git_nor_torch_and_shows_no_log(project, history):
    history.add(record(0, fault="no such name"))
    code = (
        "import sys; sys.modules.update(torch=None, asv=None, scipy=None);"
        "from tunewatch.cli import main; main()"
    )
    (project.folder / "asv.conf.json").unlink()
    shutil.rmtree(project.folder / ".git")
    command = [sys.executable, "-c", code, "publish"]
    subprocess.run(command, cwd=project.folder, env={"PATH": ""}, check=True)
    _, cases = whole(project.folder / "html")
    assert "no such name" in str(cases) and "/home/someone" not in str(cases)


@pytest.mark.outer
def test_a_killed_or_failed_publish_leaves_the_site_whole(project, history, publish):
    site, chance = project.folder / "html", random.Random(0)
    for size in range(150):
        history.add(record(0, params={"size": size}))
    publish()
    killed = 0
    for night in range(1, 7):
        for size in range(150):
            history.add(record(night, params={"size": size}))
        before = set((site / "data/parts").iterdir())
        with project.start("tunewatch", "publish") as process:
            written = chance.randrange(1, 280)
            while (
                process.poll() is None
                and len(set((site / "data/parts").iterdir()) - before) < written
            ):
                time.sleep(0.001)
            process.kill()
        killed += process.returncode == -signal.SIGKILL
        assert len(whole(site)[1]) == 150
    assert killed

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    said = project.call("tunewatch", "publish", code=2, preexec_fn=fill_the_disk).stderr
    assert "the previous one is unchanged" in said and len(whole(site)[1]) == 150
    assert {each["points"] for each in publish()[0]["cases"]} == {7}
    assert not list(site.rglob("*.tmp"))


@pytest.mark.outer
def test_both_commands_make_the_whole_site_and_keep_what_is_not_theirs(project):
    project.commit({"benchmarks/cases.py": IDLE})
    project.results()
    foreign = ["html/CNAME", "html/.git/HEAD", "html/asv/CNAME", "html/data/parts/notes.js"]
    for command in (project.asv, project.tunewatch):
        shutil.rmtree(project.folder / "html", ignore_errors=True)
        for name in foreign:
            project.write(name, "mine")
        command("publish")
        index, _ = whole(project.folder / "html")
        assert index["has_asv"] and index["cases"][0]["benchmark"] == "cases.Idle"
        page = (project.folder / "html/asv/index.html").read_text()
        assert not re.search(r'(src|stylesheet" href)="http', page)
        assert all((project.folder / name).read_text() == "mine" for name in foreign)
        assert (project.folder / "html/index.html").exists()

    (project.folder / ".asv/results/benchmarks.json").write_text("{")
    project.asv("publish", code=2)
    assert (project.folder / "html/asv/index.html").read_text() == page


@pytest.mark.parametrize("command", ["tunewatch", outer("asv")])
@pytest.mark.parametrize("place", [".", "history", "history/site", ".asv/results", "lib", "blog"])
def test_a_folder_with_history_or_source_is_refused(project, history, command, place):
    history.add(record(0))
    project.commit({"lib/code.py": "", "blog/index.html": "<p>Mine"})
    before = sorted(project.folder.rglob("*"))
    done = getattr(project, command)("publish", "-o", place, code=2)
    assert "give the site a folder of its own" in done.stderr
    assert sorted(project.folder.rglob("*")) == before
