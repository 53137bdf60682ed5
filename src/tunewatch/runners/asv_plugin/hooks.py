"""Where the plugin takes hold of asv's commands."""

import contextlib
import functools
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from asv import util
from asv.benchmarks import Benchmarks
from asv.commands import Command, asv_profiling, find
from asv.commands import run as run_command
from asv.console import log
from asv.machine import Machine
from asv.plugins.git import Git

from tunewatch.core.errors import UsageError, printable
from tunewatch.runners import git
from tunewatch.runners.asv_plugin import alarms, discovery, pages
from tunewatch.runners.asv_plugin.environment import settings_of, use_overlays
from tunewatch.runners.asv_plugin.execution import begin_importing, run_benchmarks
from tunewatch.runners.asv_plugin.result_files import safe_result_files
from tunewatch.runners.run import Options, Run
from tunewatch.stacks.folders import content_key

_MEASURING = {"Run", "Continuous", "Find", "Profile", "Check"}


@functools.cache
def install_hooks() -> None:
    """asv gives plugins no hook that sees the configuration, so each command is wrapped."""
    for command in util.iter_subclasses(Command):
        if "run_from_conf_args" in vars(command):
            name = command.__name__
            own = pages.publish_command if name == "Publish" else command.run_from_conf_args
            command.run_from_conf_args = _wrapped(name, own)


def _wrapped(name: str, command: Callable[..., Any]) -> Any:
    def run_from_conf_args(conf: Any, args: Any, **more: Any) -> Any:
        try:
            with usage_errors(conf), _hooks(name, conf, args):
                return command(conf, args, **more)
        except UsageError as error:
            log.flush()
            print(printable(f"tunewatch: {error}"), file=sys.stderr)
            return error.exit_code
        except KeyboardInterrupt:
            print(
                "\ntunewatch: interrupted; the finished cases are in the history", file=sys.stderr
            )
            return 128 + signal.SIGINT

    return staticmethod(run_from_conf_args)


@contextlib.contextmanager
def usage_errors(conf: Any) -> Iterator[None]:
    """asv ends these with exit code 1, which a pipeline would take for a regression."""
    try:
        yield
    except util.UserError as error:
        message = " ".join(str(error).split())
        if message == "Interrupted.":
            raise KeyboardInterrupt from error
        if message.startswith("Unknown commit ") and Path(conf.repo).is_dir():
            message = git.why_unknown(Path(conf.repo), message.removeprefix("Unknown commit "))
        raise UsageError(message) from error


@contextlib.contextmanager
def _hooks(command: str, conf: Any, args: Any) -> Iterator[None]:
    def hashes_from_range(repo: Any, commit_range: str) -> list[str]:
        return git.commits_in(Path(repo._path), commit_range)

    settings = settings_of(conf)
    if settings.always_overlay:
        use_overlays(conf)
    alarms.exempt_from_regressions_page(conf)
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(mock.patch.object(Git, "get_hashes_from_range", hashes_from_range))
        hooks.enter_context(safe_result_files())
        hooks.enter_context(alarms.insignificant(set()))
        if command == "Preview":
            hooks.enter_context(pages.previewing(conf, args))
        if command in _MEASURING:
            _apply_affinity(args)
            unsaved = getattr(args, "dry_run", False) or getattr(args, "skip_save", False)
            launch_method = getattr(args, "launch_method", None) or conf.launch_method
            options = Options(
                save=not unsaved and command not in ("Profile", "Check"),
                share_imports=launch_method != "spawn",
                identity=content_key(sys.argv[1:]) if command == "Run" else None,
            )
            run = hooks.enter_context(Run.start(settings, options).running())
            hooks.enter_context(_measuring_hooks(run, every_commit=command != "Find"))
            if command == "Continuous" and not args.quick:
                hooks.enter_context(alarms.confirming(run, args.factor, settings.confirm_rounds))
        yield


@contextlib.contextmanager
def _measuring_hooks(run: Run, every_commit: bool) -> Iterator[None]:
    def discover(
        conf: Any, repo: Any, envs: Any, commits: Any, regex: Any = None, **more: Any
    ) -> Any:
        patterns = [regex] if isinstance(regex, str) else list(regex or [])
        if envs and commits:
            begin_importing(run, conf, envs[0], commits[0])
        benchmarks = discovery.discover(conf, repo, envs, commits, patterns, **more)
        if run.options.save:
            run.history.require_writable()
        if every_commit:
            run.progress.expect_batches(len(commits) * len(envs))
        return benchmarks

    def load_machine(machine_name: str | None = None, **_: object) -> Any:
        return asv_machine(run, machine_name)

    with contextlib.ExitStack() as hooks:
        hooks.enter_context(mock.patch.dict(os.environ, run.environment()))
        hooks.enter_context(mock.patch.object(Benchmarks, "discover", discover))
        hooks.enter_context(mock.patch.object(Machine, "load", load_machine))
        ours = functools.partial(run_benchmarks, run)
        bisecting = functools.partial(_run_for_bisection, run)
        for module, runner in {run_command: ours, asv_profiling: ours, find: bisecting}.items():
            hooks.enter_context(mock.patch.object(module, "run_benchmarks", runner))
        yield


def _run_for_bisection(run: Run, *arguments: Any, **options: Any) -> Any:
    """`asv find` steps over a failed commit, but would take a skipped one's NaN for "no change"."""
    results = run_benchmarks(run, *arguments, **options)
    values = results.get_result_value
    results.get_result_value = lambda *key: [None if util.is_na(x) else x for x in values(*key)]
    return results


def asv_machine(run: Run, name: str | None = None) -> Any:
    """Our machine in asv's terms. Every field labels a series, so none may drift."""
    machine = Machine()
    vars(machine).update(
        machine=name or run.machine.id,
        os=platform.system(),
        arch=platform.machine(),
        cpu=run.machine.cpu,
        num_cpu=str(run.machine.threads),
    )
    if run.machine.gpu:
        vars(machine).update(gpu=run.machine.gpu, driver=run.machine.driver)
    return machine


def _apply_affinity(args: Any) -> None:
    """To this process, so that the machine's thread count is right and every child inherits it."""
    if cores := (getattr(args, "attribute", None) or {}).get("cpu_affinity"):
        os.sched_setaffinity(0, cores)
