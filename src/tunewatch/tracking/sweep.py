"""Measure one package across its releases."""

from collections.abc import Sequence

from tunewatch.core.record import Record
from tunewatch.runners.asv_plugin.project import Project, Selection
from tunewatch.stacks.releases import Release
from tunewatch.stacks.sides import pinning


def sweep(
    project: Project, package: str, releases: Sequence[Release], selection: Selection
) -> dict[Release, list[Record]]:
    project.run.progress.expect_batches(len(releases))
    records = {}
    for release in releases:
        bench, records[release] = project.measure_side(pinning(package, release.version), selection)
        bench.worker.close()
    return records
