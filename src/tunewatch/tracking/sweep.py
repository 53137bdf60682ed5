"""Measure one package across its releases."""

from collections.abc import Sequence

from tunewatch.core.record import Record
from tunewatch.runners.asv_plugin.project import Project
from tunewatch.runners.asv_plugin.selection import Selection
from tunewatch.stacks.releases import Release
from tunewatch.stacks.sides import pinning
from tunewatch.tracking.executors import Local


def sweep(
    project: Project,
    package: str,
    releases: Sequence[Release],
    selection: Selection,
    executor: Local | None = None,
) -> dict[Release, list[Record]]:
    sides = [pinning(package, release.version) for release in releases]
    measured = (executor or Local(project)).measure_sides(sides, selection)
    return {release: each for release, each in zip(releases, measured, strict=True) if each}
