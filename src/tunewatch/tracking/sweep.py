"""Measure one package across its releases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tunewatch.core.record import Record
from tunewatch.stacks.sides import pinning
from tunewatch.suite.selection import Selection
from tunewatch.tracking.executor import Executor

if TYPE_CHECKING:
    from tunewatch.stacks.releases import Release


def sweep(
    executor: Executor, package: str, releases: Sequence["Release"], selection: Selection
) -> dict["Release", list[Record]]:
    sides = [pinning(package, release.version) for release in releases]
    measured = zip(releases, executor.measure_sides(sides, selection), strict=True)
    return {release: records for release, records in measured if records}
