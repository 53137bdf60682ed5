"""The asv project in the current folder, as tunewatch's own commands use it."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from asv import util
from asv.config import Config
from asv.environment import get_environments
from asv.repo import NoRepository
from asv.results import Results

from tunewatch.core.errors import UsageError
from tunewatch.core.machine import usable_cores
from tunewatch.core.packaged import built_in_benchmarks
from tunewatch.core.record import Record
from tunewatch.core.secrets import without_credentials
from tunewatch.core.tier import TIER_VARIABLE
from tunewatch.runners import git
from tunewatch.runners.asv_plugin import discovery, pages, suite
from tunewatch.runners.asv_plugin.environment import (
    OverlayEnvironment,
    repo_of,
    settings_of,
    use_overlays,
)
from tunewatch.runners.asv_plugin.execution import (
    begin_importing,
    measure_entries,
    run_on_target,
    target_for,
)
from tunewatch.runners.asv_plugin.hooks import asv_machine, usage_errors
from tunewatch.runners.asv_plugin.result_files import safe_result_files
from tunewatch.runners.asv_plugin.selection import Selection as Selection
from tunewatch.runners.config_file import find_config, read_config
from tunewatch.runners.fork_server import import_together
from tunewatch.runners.run import LIVE_SERVERS, Options, Run
from tunewatch.runners.site_folder import ASV_PAGES, site_root
from tunewatch.runners.target import Target
from tunewatch.stacks.repository import Repository
from tunewatch.stacks.sides import Side
from tunewatch.suite.overrides import Overrides

_BUILT_IN_TIMEOUT = 600


class Project:
    def __init__(self, conf: Any, options: Options) -> None:
        conf.environment_type = OverlayEnvironment.tool_name
        self._conf = conf
        options = replace(options, share_imports=conf.launch_method != "spawn")
        self.settings = settings_of(conf)
        if self.settings.always_overlay:
            use_overlays(conf)
        self.run = Run.start(self.settings, options)
        self._cells = list(get_environments(conf, None))
        if not self._cells:
            raise UsageError('asv.conf.json: "exclude" leaves nothing of "matrix": loosen it')
        with_side = (
            self._environment(cell, cell.requirements, options.side) for cell in self._cells
        )
        self._environments = list({env.name: env for env in with_side}.values())

    @property
    def timeout(self) -> float:
        return float(self._conf.default_benchmark_timeout)

    @property
    def name(self) -> str:
        return str(self._conf.project)

    @property
    def variables(self) -> dict[str, str]:
        """Those of the matrix that every side runs with."""
        return dict(self._cells[0].env_vars)

    @property
    def cache(self) -> Path:
        return Path(self._conf.env_dir).absolute()

    def select(
        self,
        patterns: list[str],
        overrides: Overrides | None = None,
        tier: str | None = None,
        commits: Sequence[str | None] = (None,),
    ) -> Selection:
        """The cases that match, in the run's tier unless another is named."""
        repo = repo_of(self._conf) if commits[0] else NoRepository()
        variables = self.run.environment() | ({TIER_VARIABLE: tier} if tier else {})
        with mock.patch.dict(os.environ, variables):
            found = discovery.discover(self._conf, repo, self._environments, [*commits], patterns)
        entries = suite.entries(found)
        if overrides:
            entries = self._overridden(entries, overrides, commits[0])
        return Selection(found, entries, bool(overrides), patterns, overrides)

    def measure(
        self, commit_range: str | None, patterns: list[str], overrides: Overrides | None = None
    ) -> None:
        """Measure a range, or else the working tree. The records gather in `self.run`."""
        commits = self.commits_of(commit_range)
        begin_importing(self.run, self._conf, self._environments[0], commits[0])
        self.measure_commits(commits, self.select(patterns, overrides, commits=commits))

    def measure_commits(self, commits: Sequence[str | None], selection: Selection) -> None:
        self.run.progress.expect_batches(len(commits) * len(self._environments))
        for commit in commits:
            for env in self._environments:
                self._measure_selection(selection, env, commit)

    def measure_side(
        self, side: Side, selection: Selection, role: str = ""
    ) -> tuple[Target, list[Record]]:
        known = len(self.run.records)
        target = self._measure_selection(selection, *self._place_of(side), role)
        return target, self.run.records[known:]

    def measure_sides(self, sides: Sequence[Side], selection: Selection) -> list[list[Record]]:
        """A few sides import at once, and all of them finish before anything is timed."""
        self.run.progress.expect_batches(len(sides))
        together, by_side = min(LIVE_SERVERS, len(usable_cores())), []
        for first in range(0, len(sides), together):
            group = sides[first : first + together]
            targets = [self.target_of(side) for side in group]
            import_together([each.server for each in targets if _has_work(each, selection)])
            by_side += [self.measure_side(side, selection)[1] for side in group]
            for target in targets:
                target.server.close()
        return by_side

    def prepare_side(self, side: Side, role: str) -> Target:
        """Refuse a side that does not exist, and otherwise start on its imports."""
        target = self.target_of(side, role)
        target.server.begin_importing()
        return target

    def target_of(self, side: Side, role: str = "") -> Target:
        return target_for(self.run, self._conf, *self._place_of(side), role)

    def settled(self, side: Side) -> Side:
        """Over `--with`, and with its commit in full."""
        side = side.over(self.run.options.side)
        return Side(side.pins, self.commit_of(side.commit))

    def repository(self) -> Repository:
        return Repository(self._repository())

    def target(self) -> Target:
        """The first stack, on the working tree unless `--with` names a commit."""
        return target_for(self.run, self._conf, self._environments[0], self.commits_of(None)[0])

    def commit_of(self, revision: str | None) -> str | None:
        return revision and git.full_hash(self._repository(), revision)

    def head(self) -> str | None:
        """None outside a repository, and before its first commit."""
        try:
            return self.commit_of("HEAD")
        except (UsageError, util.UserError):
            return None

    def mainline(self) -> list[str]:
        """HEAD and its first parents, newest first."""
        return git.commits_in(self._repository(), "HEAD") if self.head() else []

    def newest_of(self, commits: Collection[str], after: str) -> str | None:
        """Among those that lead from `after` to HEAD."""
        later = git.commits_in(self._repository(), f"{after}..HEAD") if commits else []
        return next((commit for commit in later if commit in commits), None)

    def publish(self, again: bool) -> Path | None:
        """Make asv's pages if there are results, unless they exist and need not be made `again`."""
        if self.head() is None or not pages.has_results(self._conf):
            return None
        folder = site_root(self._conf.html_dir) / ASV_PAGES
        if again or not (folder / "index.html").exists():
            pages.publish_pages(self._conf)
        return folder

    def _place_of(self, side: Side) -> tuple[Any, str | None]:
        """Its environment and commit, over `--with`. The matrix's versions play no part."""
        side = self.settled(side)
        return self._environment(self._cells[0], {}, side), side.commit

    def _environment(self, cell: Any, requirements: dict[str, str], side: Side) -> Any:
        return OverlayEnvironment(
            self._conf, cell.python, requirements, cell._tagged_env_vars, side
        )

    def _overridden(
        self, declared: list[suite.Entry], overrides: Overrides, commit: str | None
    ) -> list[suite.Entry]:
        """Hand-written asv methods keep their own parameters."""
        ours = {entry.case.benchmark: entry for entry in declared if not entry.hand_written}
        cases = [entry.case for entry in declared if not entry.hand_written]
        target = target_for(self.run, self._conf, self._environments[0], commit)
        changed = overrides.apply(cases, target.signatures(cases, self.timeout))
        if left_out := sorted(ours.keys() - {case.benchmark for case in changed}):
            names = ", ".join(left_out)
            self.run.progress.say(f"Left out, as they do not take those values: {names}")
        hand_written = [entry for entry in declared if entry.hand_written]
        # What any declared case of a class was selected for, all of its new cases measure.
        for entry in (each for each in declared if not each.hand_written):
            name = entry.case.benchmark
            common = tuple(each for each in ours[name].leave_out if each in entry.leave_out)
            ours[name] = entry._replace(leave_out=common)
        return [ours[case.benchmark]._replace(case=case) for case in changed] + hand_written

    def _measure_selection(
        self, selection: Selection, env: Any, commit: str | None, role: str = ""
    ) -> Target:
        self.run.history.require_writable()
        pins = [without_credentials(str(pin)) for pin in env.pins]
        label = [
            commit[:8] if commit else "the working tree",
            *pins,
            *map("=".join, env.env_vars.items()),
        ]
        self.run.progress.announce(", ".join(label))
        target, benchmarks = (
            target_for(self.run, self._conf, env, commit, role),
            selection.benchmarks,
        )
        if along := [each for each in target.stack.installed if each not in pins]:
            self.run.progress.say(f"That brings along {', '.join(along)}")
        if selection.overridden:
            # Into records only: asv's files have room for the declared parameters alone.
            measure_entries(
                target,
                self._conf,
                [each for each in selection.entries if not each.hand_written],
                {},
            )
            inherited = {name for name, method in benchmarks.items() if suite.quantity_of(method)}
            run_on_target(target, benchmarks.filter_out(inherited), env, Results.unnamed())
        else:
            self._measure_on(target, benchmarks, env)
        return target

    def _measure_on(self, target: Target, benchmarks: Any, env: Any) -> None:
        """For a commit, also write the files that `asv publish` and `asv compare` read."""
        commit = target.source.commit
        if commit is None or target.source.dirty or self.run.series_options:
            run_on_target(target, benchmarks, env, Results.unnamed())
            return
        machine, folder = asv_machine(self.run), self._conf.results_dir
        labels = {**vars(machine), "python": env.python, **env.requirements}
        date = repo_of(self._conf).get_date(commit)
        results = Results(
            labels, env.requirements, commit, date, env.python, env.name, env.env_vars
        )
        results.load_data(folder)
        run_on_target(target, benchmarks, env, results)
        machine.save(folder)
        benchmarks.save()
        results.save(folder)

    def _repository(self) -> Path:
        if self._conf.repo is None:
            raise UsageError("a commit needs a project: run this in a folder with asv.conf.json")
        repo = repo_of(self._conf)
        repo.pull()
        return Path(repo._path)

    def commits_of(self, commit_range: str | None) -> list[str | None]:
        if commit_range is None:
            return [self.commit_of(self.run.options.side.commit)]
        if self.run.options.side.commit:
            raise UsageError("there is both a range and a commit in --with: keep one")
        # As in asv, HEAD alone is that commit and not all that leads to it.
        commits = git.commits_in(
            self._repository(), "HEAD^!" if commit_range == "HEAD" else commit_range
        )
        if not commits:
            raise UsageError(f"the range {commit_range!r} is empty: write it as OLDER..NEWER")
        return [*reversed(commits)]


@contextlib.contextmanager
def open_project(options: Options) -> Iterator[Project]:
    """The nearest project at or above this folder; without one, the built-in benchmarks."""
    file = find_config()
    with contextlib.ExitStack() as stack:
        if file is None:
            conf = _built_in(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            stack.enter_context(contextlib.chdir(file.parent))
            conf = _load(file)
        stack.enter_context(usage_errors(conf))
        stack.enter_context(safe_result_files())
        project = Project(conf, options)
        stack.enter_context(project.run.running())
        yield project


def publish_asv_pages(site: Path) -> None:
    """Those of the nearest project, with none of what measuring needs."""
    file = find_config()
    assert file is not None
    with contextlib.chdir(file.parent):
        conf = _load(file)
        conf.html_dir = str(site / ASV_PAGES)
        with usage_errors(conf):
            pages.publish_pages(conf)


def _has_work(target: Target, selection: Selection) -> bool:
    return any(
        each.hand_written or not target.earlier_record(each.case, each.version, each.leave_out)
        for each in selection.entries
    )


def _load(file: Path) -> Any:
    data = read_config(file)
    if not isinstance(data, dict) or data.pop("version", None) != Config.api_version:
        raise UsageError(f'{file.name} must be an object with "version": {Config.api_version}')
    if not data.get("repo") or not data.get("branches", True):
        raise UsageError(f'{file.name} needs a repository and its branches: add "repo": "."')
    return Config.from_json(data)


def _built_in(scratch: str) -> Any:
    conf = Config()
    conf.project = "tunewatch"
    conf.benchmark_dir = str(built_in_benchmarks())
    conf.env_dir = scratch
    conf.default_benchmark_timeout = _BUILT_IN_TIMEOUT
    return conf
