"""Split a command's cases between Slurm jobs, and merge what they return."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.errors import Unreachable
from tunewatch.core.machine import Machine
from tunewatch.core.record import Record
from tunewatch.runners.project import Listener, Project, open_project
from tunewatch.runners.run import Options
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.sides import Side
from tunewatch.suite.config import find_config
from tunewatch.suite.overrides import Overrides
from tunewatch.suite.selection import Selection
from tunewatch.tracking.blame.inquiry import Alarm, Blame
from tunewatch.tracking.cluster.slurm import Lost, run_jobs
from tunewatch.tracking.compare import compare
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Findings, Limits

T = TypeVar("T")


@dataclass
class Cluster(Executor):
    """An executor that measures in Slurm jobs. Each job opens the project again, with `options`."""

    options: Options = field(default_factory=Options)
    gpus: int = 0

    def find_machine(self) -> None:
        (machine,) = self._in_jobs(None, [([], _machine, ())])
        if machine is None:
            raise Unreachable(self.lost[-1])
        self.project.run.machine = machine

    def measure(self, commit_range: str | None, patterns: list[str], overrides: Overrides) -> None:
        commits = self.project.commits_of(commit_range)
        selection = self.project.select(patterns, overrides, commits=commits)
        shards = self._shards(commits, selection)
        results = self._in_jobs(selection, [(c, _measure_commits, (b,)) for b, c in shards])
        records = [record for each in results for record in each or []]
        self.project.run.records += _in_order(records, commits, selection)

    def measure_sides(self, sides: Sequence[Side], selection: Selection) -> list[list[Record]]:
        shards = self._shards(range(len(sides)), selection)
        tasks = [(cases, _measure_sides, ([sides[n] for n in batch],)) for batch, cases in shards]
        by_side: list[list[Record]] = [[] for _ in sides]
        for (batch, _), result in zip(shards, self._in_jobs(selection, tasks), strict=True):
            for number, records in zip(batch, result or [], strict=False):
                by_side[number] += records
                self.project.run.records += records
        return [_in_order(records, [], selection) for records in by_side]

    def compare(
        self,
        old: Side,
        new: Side,
        selection: Selection,
        limits: Limits,
        metrics: Collection[str] | None = None,
    ) -> Findings:
        """Give each job both sides of its cases, and its share of the chance of a false alarm."""
        shards = [cases for _, cases in self._shards([None], selection)]
        rate = limits.thresholds.false_discovery_rate / len(shards)
        limits = replace(limits, thresholds=replace(limits.thresholds, false_discovery_rate=rate))
        sides = self.project.settled(old), self.project.settled(new)
        results = self._in_jobs(
            selection, [(c, _compare, (*sides, limits, metrics)) for c in shards]
        )
        if not (done := [each for each in results if each]):
            raise Unreachable(self.lost[-1])
        self.project.run.records += [record for _, records in done for record in records]
        changes = [change for findings, _ in done for change in findings.changes]
        changes += [
            Change(case, "status", Verdict.INCONCLUSIVE, reason="its job was lost")
            for cases, result in zip(shards, results, strict=True)
            for case in cases
            if result is None
        ]
        first = done[0][0]
        old_side, new_side = (
            replace(sides[0], versions={k: v for each in sides for k, v in each.versions.items()})
            for sides in zip(*((each.old, each.new) for each, _ in done), strict=True)
        )
        return replace(first, old=old_side, new=new_side, changes=changes)

    def blame(self, alarms: Sequence[Alarm], selection: Selection, limits: Limits) -> list[Blame]:
        tasks = [(selection.cases, _blame, (alarms, limits))] if alarms else []
        return [blame for each in self._in_jobs(selection, tasks) for blame in each or []]

    def _shards(
        self, batches: Sequence[T], selection: Selection
    ) -> list[tuple[list[T], list[Case]]]:
        """Split the work by case first, so that all of a series is measured on one node."""
        cases, jobs = selection.cases, self.project.settings.slurm.jobs
        across = min(jobs, len(cases))
        along = min(jobs // across, len(batches))
        return [
            (list(batches[b::along]), cases[c::across]) for b in range(along) for c in range(across)
        ]

    def _in_jobs(
        self,
        selection: Selection | None,
        tasks: Sequence[tuple[list[Case], Callable[..., T], tuple[Any, ...]]],
    ) -> list[T | None]:
        """Call each function in a job, with the project and its cases. A lost job gives None."""
        run, root = self.project.run, self.project.config.root
        choice = (selection.patterns, selection.overrides) if selection else None
        run.history.require_writable()
        opening = (root, self.options, self.project.listener, choice)
        jobs = [functools.partial(_job, *opening, *task) for task in tasks]
        folder = root / ".asv/slurm"
        results = run_jobs(jobs, self.project.settings.slurm, self.gpus, folder, run.progress.say)
        for reason in (each.reason for each in results if isinstance(each, Lost)):
            run.progress.say(reason)
            self.lost.append(reason)
        return [None if isinstance(each, Lost) else each for each in results]


def _job(
    folder: Path,
    options: Options,
    listener: Listener | None,
    choice: tuple[Sequence[str], Overrides | None] | None,
    cases: list[Case],
    function: Callable[..., T],
    arguments: tuple[Any, ...],
) -> T:
    """Do one job's work. A requeued job has the same identity, and goes on from its last record."""
    identity = content_key(options.identity, repr((cases, function.__name__, arguments)))
    with open_project(
        find_config(folder), replace(options, identity=identity), listener
    ) as project:
        return function(project, choice and project.select(*choice).share(cases), *arguments)


def _machine(project: Project, _: None) -> Machine:
    return project.run.machine


def _measure_commits(project: Project, selection: Selection, commits: list[str | None]) -> Any:
    project.measure_commits(commits, selection)
    return project.run.records


def _measure_sides(
    project: Project, selection: Selection, sides: Sequence[Side]
) -> list[list[Record]]:
    return project.measure_sides(sides, selection)


def _compare(
    project: Project,
    selection: Selection,
    old: Side,
    new: Side,
    limits: Limits,
    metrics: Collection[str] | None,
) -> tuple[Findings, list[Record]]:
    return compare(project, old, new, selection, limits, metrics), project.run.records


def _blame(
    project: Project, selection: Selection, alarms: Sequence[Alarm], limits: Limits
) -> list[Blame]:
    return Executor(project).blame(alarms, selection, limits)


def _in_order(
    records: list[Record], commits: Sequence[str | None], selection: Selection
) -> list[Record]:
    """Sort the records into the order in which one process would have measured them."""
    batch, place = ({each: n for n, each in enumerate(line)} for line in (commits, selection.cases))
    return sorted(records, key=lambda r: (batch.get(r.source.commit, 0), place.get(r.case, 0)))
