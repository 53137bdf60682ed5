"""Prepare one Python process of a watched command, before the script's first line."""

import contextlib
import functools
import importlib
import os
import sys
import traceback
from dataclasses import asdict
from importlib.machinery import SourceFileLoader
from types import TracebackType
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.core.stack import imported_versions
from tunewatch.harness.failures import explain_script
from tunewatch.harness.guards import adapt_to_sandbox
from tunewatch.harness.guards.trackers import silence_trackers
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.logs import Logs
from tunewatch.harness.watching.patches import after_import
from tunewatch.harness.watching.seeding import seed_everything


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
    adapt_to_sandbox()
    silence_trackers()
    seed_everything()
    logs.listen()
    # A cached result of `map` would hide a change in the tokeniser.
    after_import("datasets", lambda datasets: getattr(datasets, "disable_caching", bool)())
    _report_exceptions(plan, channel)
    _discount_compiling(clock)
    if plan.device == "cpu":
        os.environ.setdefault("TRITON_INTERPRET", "1")
        after_import("triton", lambda _: _interpret_triton(clock))

    def watch(_: object) -> None:
        with clock.stopped():
            from tunewatch.harness.watching.hooks import install_hooks
            from tunewatch.harness.watching.watcher import Watcher

            install_hooks(Watcher(plan, channel, clock, logs))

    after_import("torch", watch)
    clock.lap()


def _report_exceptions(plan: Plan, channel: Channel) -> None:
    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, error.__traceback__)
        with contextlib.suppress(OSError):
            outcome = asdict(explain_script(error))
            channel.send("failure", outcome=outcome, versions=imported_versions(plan.packages))

    sys.excepthook = report


def _discount_compiling(clock: Clock) -> None:
    """Leave the making of bytecode out of the times, as only a fresh installation pays for it."""
    compile_source = SourceFileLoader.source_to_code

    def uncounted(*arguments: Any, **options: Any) -> Any:
        with clock.stopped():
            return compile_source(*arguments, **options)

    setattr(SourceFileLoader, "source_to_code", uncounted)  # noqa: B010


def _interpret_triton(clock: Clock) -> None:
    """Mend Triton's interpreter. A release that the mending does not fit runs as it is."""
    with clock.stopped(), contextlib.suppress(Exception):
        importlib.import_module("tunewatch.harness.interpreter").interpret_triton()
