"""Copied into every overlay, where it runs as the interpreter starts. Standard library only."""

import json
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class FixedHomes:
    """Imports each of some packages from one folder or not at all, whatever else is installed."""

    def __init__(self, homes: dict[str, str | None]) -> None:
        self._homes = homes

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._homes:
            return None
        home = self._homes[package]
        spec = PathFinder.find_spec(name, path or [home]) if home else None
        # An editable install's finder would go on to supply the working tree's copy.
        if spec is None and package != "tunewatch":
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def start() -> None:
    if any(isinstance(finder, FixedHomes) for finder in sys.meta_path):
        return
    base = json.loads(Path(__file__).with_suffix(".json").read_text())
    subject = json.loads(os.environ.get("TUNEWATCH_SUBJECT", "{}"))
    for path in base["paths"]:
        if path in base["sites"]:
            # Also runs its .pth files, on which editable installs depend.
            site.addsitedir(path)
        elif path not in sys.path:
            sys.path.append(path)
    homes = dict.fromkeys(subject.get("packages", ()), subject.get("folder"))
    sys.meta_path.insert(0, FixedHomes(homes | {"tunewatch": base["instrument"]}))
    if subject.get("folder") and any(Path(subject["folder"]).glob("*.dist-info")):
        # So that the commit's metadata is found before that of an installed copy.
        sys.path.insert(0, subject["folder"])
