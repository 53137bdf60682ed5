"""Do a command's measuring in this process. `cluster` does the same in Slurm jobs."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tunewatch.core.record import Record
from tunewatch.runners.project import Project
from tunewatch.stacks.sides import Side
from tunewatch.stacks.upstream import Upstreams
from tunewatch.suite.overrides import Overrides
from tunewatch.suite.selection import Selection
from tunewatch.tracking.blame.inquiry import Alarm, Blame, Inquiry
from tunewatch.tracking.compare import compare
from tunewatch.tracking.findings import Findings, Limits


@dataclass
class Executor:
    """An executor that measures on this machine. Only `Cluster` ever lists a job in `lost`."""

    project: Project
    lost: list[str] = field(default_factory=list)

    def find_machine(self) -> None:
        """Make the run's machine the one that will do the measuring."""

    def measure(self, commit_range: str | None, patterns: list[str], overrides: Overrides) -> None:
        self.project.measure(commit_range, patterns, overrides)

    def measure_sides(self, sides: Sequence[Side], selection: Selection) -> list[list[Record]]:
        return self.project.measure_sides(sides, selection)

    def compare(
        self,
        old: Side,
        new: Side,
        selection: Selection,
        limits: Limits,
        metrics: Collection[str] | None = None,
    ) -> Findings:
        return compare(self.project, old, new, selection, limits, metrics)

    def blame(self, alarms: Sequence[Alarm], selection: Selection, limits: Limits) -> list[Blame]:
        """Look for the causes of a night's alarms, for at most `blame_budget` seconds."""
        config = self.project.config
        upstreams = Upstreams().with_settings(config.settings.repositories, config.root)
        deadline = time.monotonic() + config.settings.blame_budget
        return list(
            Inquiry(self.project, selection, limits, upstreams, deadline).blame_each(alarms)
        )
