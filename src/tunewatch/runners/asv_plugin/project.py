"""The asv project in the current folder, as tunewatch's own commands use it."""

import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from asv.config import Config
from asv.environment import get_environments
from asv.repo import NoRepository, get_repo
from asv.results import Results

from tunewatch.core.errors import UsageError
from tunewatch.core.tier import TIER_VARIABLE
from tunewatch.runners import git
from tunewatch.runners.asv_plugin import discovery, suite
from tunewatch.runners.asv_plugin.environment import OverlayEnvironment, settings_of
from tunewatch.runners.asv_plugin.execution import (
    begin_importing,
    bench_for,
    measure_entries,
    run_on_bench,
)
from tunewatch.runners.asv_plugin.hooks import asv_machine, usage_errors
from tunewatch.runners.bench import Bench
from tunewatch.runners.config_file import find_config, read_config
from tunewatch.runners.overrides import Overrides
from tunewatch.runners.run import Options, Run

_BUILT_IN_TIMEOUT = 600


class Project:
    def __init__(self, conf: Any, options: Options) -> None:
        conf.environment_type = OverlayEnvironment.tool_name
        self._conf = conf
        options = replace(options, share_imports=conf.launch_method != "spawn")
        self.run = Run.start(settings_of(conf), options)
        self._environments = list(get_environments(conf, None))
        if not self._environments:
            raise UsageError('asv.conf.json: "exclude" leaves nothing of "matrix": loosen it')

    @property
    def timeout(self) -> float:
        return float(self._conf.default_benchmark_timeout)

    def entries(
        self, patterns: list[str], tier: str | None = None, overrides: Overrides | None = None
    ) -> list[suite.Entry]:
        """The cases that match, in the run's tier unless another is named."""
        declared = suite.entries(self._discover(patterns, NoRepository(), [None], tier))
        return self._overridden(declared, overrides, None) if overrides else declared

    def measure(
        self, commit_range: str | None, patterns: list[str], overrides: Overrides | None = None
    ) -> None:
        """Measure a range, or else the working tree. The records gather in `self.run`."""
        repo, commits = self._commits(commit_range)
        begin_importing(self.run, self._conf, self._environments[0], commits[0])
        benchmarks = self._discover(patterns, repo, commits)
        chosen = overrides and self._overridden(suite.entries(benchmarks), overrides, commits[0])
        self.run.history.require_writable()
        self.run.progress.expect_batches(len(commits) * len(self._environments))
        for commit in commits:
            for env in self._environments:
                label = commit[:8] if commit else "the working tree"
                self.run.progress.announce(
                    ", ".join([label, *map(str, env.pins), *map("=".join, env.env_vars.items())])
                )
                bench = bench_for(self.run, self._conf, env, commit)
                if chosen:
                    self._measure_chosen(bench, benchmarks, env, chosen)
                else:
                    self._measure_on(bench, benchmarks, env)

    def bench(self) -> Bench:
        """The working tree on the first stack."""
        return bench_for(self.run, self._conf, self._environments[0], None)

    def _overridden(
        self, declared: list[suite.Entry], overrides: Overrides, commit: str | None
    ) -> list[suite.Entry]:
        """Hand-written asv methods keep their own parameters."""
        ours = {entry.case.benchmark: entry for entry in declared if not entry.plain}
        cases = [entry.case for entry in declared if not entry.plain]
        bench = bench_for(self.run, self._conf, self._environments[0], commit)
        changed = overrides.apply(cases, bench.signatures(cases, self.timeout))
        if left_out := sorted(ours.keys() - {case.benchmark for case in changed}):
            self.run.progress.say(
                f"Left out, as they do not take those values: {', '.join(left_out)}"
            )
        plain = [entry for entry in declared if entry.plain]
        return [ours[case.benchmark]._replace(case=case) for case in changed] + plain

    def _measure_chosen(
        self, bench: Bench, benchmarks: Any, env: Any, chosen: list[suite.Entry]
    ) -> None:
        """Into records only: asv's files have room for the declared parameters alone."""
        measure_entries(bench, self._conf, [entry for entry in chosen if not entry.plain], {})
        inherited = {name for name, method in benchmarks.items() if suite.quantity_of(method)}
        run_on_bench(bench, benchmarks.filter_out(inherited), env, Results.unnamed())

    def _measure_on(self, bench: Bench, benchmarks: Any, env: Any) -> None:
        """For a commit, also write the files that `asv publish` and `asv compare` read."""
        commit = bench.source.commit
        if commit is None or bench.source.dirty or self.run.series_options:
            run_on_bench(bench, benchmarks, env, Results.unnamed())
            return
        machine, folder = asv_machine(self.run), self._conf.results_dir
        labels = {**vars(machine), "python": env.python, **env.requirements}
        date = get_repo(self._conf).get_date(commit)
        results = Results(
            labels, env.requirements, commit, date, env.python, env.name, env.env_vars
        )
        results.load_data(folder)
        run_on_bench(bench, benchmarks, env, results)
        machine.save(folder)
        benchmarks.save()
        results.save(folder)

    def _commits(self, commit_range: str | None) -> tuple[Any, list[str | None]]:
        if commit_range is None:
            return NoRepository(), [None]
        if self._conf.repo is None:
            raise UsageError("a range needs a project: run this in a folder with asv.conf.json")
        repo = get_repo(self._conf)
        repo.pull()
        # As in asv, HEAD alone is that commit and not all that leads to it.
        commits = git.commits_in(
            Path(repo._path), "HEAD^!" if commit_range == "HEAD" else commit_range
        )
        if not commits:
            raise UsageError(f"the range {commit_range!r} is empty: write it as OLDER..NEWER")
        return repo, [*reversed(commits)]

    def _discover(
        self, patterns: list[str], repo: Any, commits: list[str | None], tier: str | None = None
    ) -> Any:
        variables = self.run.environment() | ({TIER_VARIABLE: tier} if tier else {})
        with mock.patch.dict(os.environ, variables):
            return discovery.discover(self._conf, repo, self._environments, commits, patterns)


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
        project = Project(conf, options)
        stack.callback(project.run.close)
        yield project


def _load(file: Path) -> Any:
    data = read_config(file)
    if not isinstance(data, dict) or data.pop("version", None) != Config.api_version:
        raise UsageError(f'{file.name} must be an object with "version": {Config.api_version}')
    if not data.get("repo") or not data.get("branches", True):
        raise UsageError(f'{file.name} needs a repository and its branches: add "repo": "."')
    return Config.from_json(data)


def _built_in(scratch: str) -> Any:
    package = importlib.util.find_spec("tunewatch.benchmarks")
    assert package is not None and package.origin is not None
    conf = Config()
    conf.project = "tunewatch"
    conf.benchmark_dir = str(Path(package.origin).parent)
    conf.env_dir = scratch
    conf.default_benchmark_timeout = _BUILT_IN_TIMEOUT
    return conf
