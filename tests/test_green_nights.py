"""A night passes only if it has checked something, on made-up measurements."""

import json
import shutil

import pytest

from tunewatch.core.device import Device, Gpu

USUAL = {"size": 10_000, "seconds": 0.004}


@pytest.fixture
def night(world):
    world.install("fastlib", "1.0", **USUAL)
    return world.project.night


@pytest.fixture
def use_driver(project, monkeypatch):
    """Return a function that gives the machine a GPU with a driver, or takes it away."""
    del project.variables["TUNEWATCH_DEVICE"]
    monkeypatch.delenv("TUNEWATCH_DEVICE")
    monkeypatch.setattr("tunewatch.runners.target.programs_on", lambda gpu: 0)

    def use(driver, why_none="no NVIDIA driver is installed"):
        gpus = [Gpu("A GPU", "GPU-0", driver, [9, 0])] if driver else []
        monkeypatch.setattr("tunewatch.core.device.find_gpus", lambda: (gpus, why_none))
        return Device(*gpus)

    return use


def entries(project):
    return sorted(project.folder.glob("history/journal/nights/*/*.json"), key=lambda e: e.name)


def test_a_new_driver_is_reported_and_the_holds_stand(night, world, use_driver):
    use_driver("550.1")
    world.release("fastlib", "1.1", **USUAL | {"size": 40_000})
    night(code=1)
    use_driver("560.2")
    said, changes, _ = night()
    assert said["fastlib"].startswith("hold at 1.0") and not changes
    assert said["the driver"].startswith("it changed from 550.1 to 560.2")
    assert "none of 1 case broke or grew" in said["the driver"]
    assert "the driver" not in night()[0]

    use_driver("570.3")
    world.extra_size = lambda versions: 10_000
    assert "cases.Uses has peak_memory 2x" in night(code=1)[0]["the driver"]


def test_a_night_does_not_pass_on_the_cpu_when_the_gpu_is_gone(night, project, use_driver):
    use_driver(None, "the CUDA driver finds no usable GPU (error 100)")
    assert "finds no usable GPU" in project.tunewatch("nightly", code=3).stderr
    use_driver("550.1")
    night()
    use_driver(None)
    assert "earlier nights ran on A GPU" in project.tunewatch("nightly", code=3).stderr
    project.tunewatch("nightly", "--device", "cpu")


@pytest.mark.parametrize("source", ["--with", "the pin file"])
def test_a_package_that_is_not_installed_is_tracked_all_the_same(world, project, source):
    world.release("fastlib", "1.0", **USUAL)
    world.release("fastlib", "1.1", **USUAL | {"size": 40_000})
    options = ["--with", "fastlib==1.0"] if source == "--with" else []
    if not options:
        world.configure(requirements="requirements.txt")
        project.commit({"requirements.txt": "fastlib==1.0"})
    done = project.tunewatch("nightly", "--json", *options, code=1)
    advice = json.loads(done.stdout)["advice"][-1]
    assert (advice["decision"], advice["installed"]) == ("hold", "1.0")


@pytest.mark.parametrize(("size", "code"), [(10_000, 0), (40_000, 1)])
def test_the_accepted_versions_do_not_hide_a_commits_new_pin(night, world, project, size, code):
    world.configure(requirements="requirements.txt")
    project.commit({"requirements.txt": "fastlib==1.0"})
    night()
    world.release("fastlib", "1.1", **USUAL | {"size": size})
    project.commit({"requirements.txt": "fastlib==1.1"})
    done = json.loads(project.tunewatch("nightly", "--json", code=code).stdout)
    assert [each["decision"] for each in done["advice"]] == ["hold" if code else "current"] * 2


@pytest.mark.parametrize(
    ("file", "line", "code"),
    [
        ("requirements.txt", "fastlib==1.{}", 3),
        ("poetry.lock", 'file = "fastlib-1.{}-py3-none-any.whl"', 3),
        ("requirements.txt", "fastlib>=0.{}", 0),
        ("requirements.txt", "linter==1.{}", 0),
        ("docs/requirements.txt", "fastlib==1.{}", 0),
    ],
)
def test_equal_stacks_are_not_compared_in_silence(night, project, file, line, code):
    project.commit({file: line.format(0)})
    night()
    project.commit({file: line.format(1)})
    done = project.tunewatch("compare", "commit=HEAD~1", "commit=HEAD", code=code)
    what = "changes the pin of fastlib, but both sides ran 1.0" if code else "differs, but both"
    assert f"{file} {what}" in done.stdout
    said = night(code=code)[0]["the project"]
    assert f"{file} {what}" in said and said.startswith("not enough evidence") == bool(code)


def test_a_shallow_clone_accepts_no_commit_that_it_could_not_compare(night, world, project):
    night()
    world.commit(size=30_000)
    whole = project.folder.with_name("whole.git")
    shutil.move(project.folder / ".git", whole)
    project.git("clone", "--depth=1", "--no-checkout", whole.as_uri(), "shallow")
    shutil.move(project.folder / "shallow/.git", project.folder)
    project.git("reset")
    for _ in range(2):
        said = night(code=3)[0]["the project"]
        assert said.startswith("not enough evidence") and "git fetch --unshallow" in said
    project.git("fetch", "--unshallow")
    assert night(code=1)[0]["the project"].startswith("hold at")


def test_a_commit_that_was_rewritten_away_is_replaced_only_by_the_user(night, project):
    night()
    project.git("commit", "--amend", "--message", "Another message")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--prune=now")
    night(code=3)
    project.tunewatch("accept", "commit=HEAD")
    assert night()[0]["the project"].endswith("is fine")


@pytest.mark.parametrize("damage", ["", '{"format": 1}', '{"format": 1, "accepted": 5}'])
def test_a_damaged_night_lets_no_commit_through(night, world, project, damage):
    night(), night()
    world.commit(size=30_000)
    entries(project)[-1].write_text(damage)
    assert night(code=1)[0]["the project"].startswith("hold at")
    for file in entries(project):
        file.write_text(damage)
    assert "no earlier night" in project.tunewatch("nightly", code=3).stderr


def test_a_night_of_a_later_format_stops_the_nightly_and_not_the_site(night, project):
    night()
    entries(project)[-1].write_text('{"format": 2}')
    assert "upgrade tunewatch" in project.tunewatch("nightly", code=2).stderr
    done = project.tunewatch("publish", "--fresh")
    assert "upgrade tunewatch" in done.stderr and "The site is" in done.stdout
