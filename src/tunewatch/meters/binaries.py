"""Find the files besides Python that a case may depend on: binaries, and packages' data."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

from tunewatch.core.subject import Subject
from tunewatch.meters.descriptions import portable
from tunewatch.meters.python_calls import namespace_of

_MAPPING = re.compile(r"^\S+ ..x. \S+ \S+ \S+ +(/.*)\n(?:.*\n)*?Rss: +(\d+)", re.MULTILINE)


def find_moved_files(
    moved: Collection[str], used: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return what has run: the folders of such `moved` packages, and the project's binaries."""
    folders, binaries = {}, [*map(Path, _binaries_run())]
    for package in moved:
        space = namespace_of(sys.modules.get(package))
        for place in map(str, space.get("__path__") or [space.get("__file__", ".py")]):
            has_run = package in used or any(each.is_relative_to(place) for each in binaries)
            if has_run and not place.endswith(".py"):
                folders[package] = place
    project = Subject.of_this_process().folder
    # A project's folder may hold its whole environment.
    own = (
        each
        for each in binaries
        if project and each.is_relative_to(project) and "site-packages" not in each.parts
    )
    return folders, {portable(str(each)): str(each) for each in own}


def _binaries_run() -> list[str]:
    """List the binaries whose code may have run in this process since it was forked.

    A fork starts with none of a file's pages, so those that it has now are those that it has used.
    """
    mappings = _MAPPING.findall(Path("/proc/self/smaps").read_text(errors="replace"))
    used = [path for path, resident in mappings if int(resident)]
    # Python itself has run, so a system that shows no page does not count them.
    return used or [path for path, _ in mappings]
