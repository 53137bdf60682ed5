"""Prepare one Python process of a watched command, before the script's first line."""

import atexit
import contextlib
import functools
import importlib
import os
import sys
import traceback
from dataclasses import asdict
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tunewatch.core.launch import OUTPUT_LIMIT, Plan
from tunewatch.core.processes import tail_of
from tunewatch.core.stack import imported_versions
from tunewatch.harness.failures import explain_script
from tunewatch.harness.guards import adapt_to_sandbox
from tunewatch.harness.guards.trackers import silence_trackers
from tunewatch.harness.watching.adapters.deepspeed import adapt_deepspeed
from tunewatch.harness.watching.adapters.hugging_face import adapt_hugging_face
from tunewatch.harness.watching.adapters.lightning import adapt_lightning
from tunewatch.harness.watching.adapters.trainer_settings import apply_trainer_settings
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.draws import Draws
from tunewatch.harness.watching.logs import Logs
from tunewatch.harness.watching.patches import after_import
from tunewatch.harness.watching.unsupported import refuse_several_nodes
from tunewatch.meters.executed_lines import ExecutedLines

if TYPE_CHECKING:
    from tunewatch.harness.watching.updates import Updates
    from tunewatch.harness.watching.watcher import Watcher


@functools.cache
def start() -> None:
    """Prepare the process, once: Python may run a virtual environment's start-up files twice."""
    try:
        _prepare()
    except BaseException:
        # Python would report the error and go on, unwatched.
        traceback.print_exc()
        os._exit(1)


def _prepare() -> None:
    plan = Plan.of_this_process()
    channel, clock, logs = Channel(plan.scratch), Clock(), Logs()
    _report_executed_lines(plan, channel)
    adapt_to_sandbox()
    silence_trackers()
    draws = Draws(plan)
    logs.listen()
    # A cached result of `map` would hide a change in the tokenizer.
    after_import("datasets", lambda datasets: getattr(datasets, "disable_caching", bool)())
    _report_exceptions(plan, channel)
    _discount_compiling(clock)
    if plan.device == "cpu":
        os.environ.setdefault("TRITON_INTERPRET", "1")
        after_import("triton", lambda _: _interpret_triton(clock))

    _watch(plan, channel, clock, logs, draws)
    clock.lap()


def _watch(plan: Plan, channel: Channel, clock: Clock, logs: Logs, draws: Draws) -> None:
    """Put the watcher in place once the script imports torch."""

    @functools.cache
    def installed() -> "tuple[Watcher, Updates]":
        with clock.stopped():
            from tunewatch.harness.watching.hooks import install_hooks
            from tunewatch.harness.watching.longest import use_longest_samples
            from tunewatch.harness.watching.updates import Updates
            from tunewatch.harness.watching.watcher import Watcher

            watcher = Watcher(plan, channel, clock, logs, draws)
            install_hooks(watcher, updates := Updates(watcher))
            use_longest_samples(watcher, plan)
            return watcher, updates

    after_import("torch", lambda _: installed())
    adapt_hugging_face(lambda: installed()[0])
    apply_trainer_settings(plan, channel, clock)
    adapt_lightning(lambda: installed()[0])
    adapt_deepspeed(lambda: installed()[0], lambda: installed()[1])
    refuse_several_nodes()


def _report_exceptions(plan: Plan, channel: Channel) -> None:
    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        with contextlib.suppress(OSError):
            # Take the log now, as a launcher will go on to print a traceback of its own.
            printed = tail_of(Path(plan.scratch, "output"), OUTPUT_LIMIT)
            log = "".join([printed, *traceback.format_exception(error)])
            outcome = asdict(explain_script(error)) | {"log": log}
            channel.send("failure", outcome=outcome, versions=imported_versions(plan.packages))
        sys.__excepthook__(kind, error, error.__traceback__)

    sys.excepthook = report


def _report_executed_lines(plan: Plan, channel: Channel) -> None:
    if plan.followed_files:
        executed = ExecutedLines(plan.followed_files)
        channel.add_to_reports(lambda: {"executed": executed.to_json()})
        atexit.register(channel.send, "exit")


def _discount_compiling(clock: Clock) -> None:
    """Leave the making of bytecode out of the times, as only a fresh installation pays for it."""
    compile_source = SourceFileLoader.source_to_code

    def uncounted(*arguments: Any, **options: Any) -> Any:
        with clock.stopped():
            return compile_source(*arguments, **options)

    setattr(SourceFileLoader, "source_to_code", uncounted)  # noqa: B010


def _interpret_triton(clock: Clock) -> None:
    """Patch Triton's interpreter. If the patches do not fit this release, go on without them."""
    with clock.stopped(), contextlib.suppress(Exception):
        importlib.import_module("tunewatch.harness.interpreter").interpret_triton()
