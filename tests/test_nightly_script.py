"""Nights on the user's own script."""

import json

import pytest
from training import loop


def night(project, *command, code=0):
    options = ["--steps=3", "--fail-on=numerics", "--json"]
    return json.loads(project.tunewatch("nightly", *options, "--", *command, code=code).stdout)


@pytest.mark.outer
def test_a_night_checks_a_script_and_tracks_the_packages_that_it_uses(project, index, one_pair):
    index.install("base", "1.0")
    index.install("addon", "1.0", "SCALE = 1", requires=["base"])
    index.install("vision", "1.0", requires=["torch==1.0"])
    index.install("unused", "1.0")
    index.release("addon", "1.1", "SCALE = 2", requires=["base"])
    project.configure({"preload": [], "blame_budget": 0})
    script = loop("import addon, base, vision; CHOICES['scale'] = addon.SCALE")
    project.commit({"train.py": script, "choices.json": '{"steps": 4}'})

    found = night(project, "train.py", code=1)
    decisions = [(each["target"], each["decision"]) for each in found["advice"]]
    assert decisions == [("the project", "current"), ("base", "current"), ("addon", "hold")]
    assert [(each["benchmark"], each["conclusion"]) for each in found["cases"]] == [
        ("train.py", "changed")
    ]

    project.configure({"preload": [], "track": ["unused"]})
    assert [*night(project, "train.py", "--other")["accepted"]] == ["the project", "unused"]
    assert len([*project.folder.glob("history/journal/nights/*")]) == 2
