"""Prepare one Python process of a watched command, before the script's first line."""

import contextlib
import importlib.util
import os
import sys
from dataclasses import asdict
from importlib.machinery import PathFinder, SourceFileLoader
from types import TracebackType
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.core.stack import imported_versions
from tunewatch.harness.failures import explain_script
from tunewatch.harness.guards.files import Redirection
from tunewatch.harness.guards.folders import shadow_of
from tunewatch.harness.guards.uploads import block_uploads
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.logs import Logs
from tunewatch.harness.watching.patches import after_import
from tunewatch.harness.watching.seeding import seed_everything


def start() -> None:
    plan = Plan.of_this_process()
    channel, clock, logs = Channel(plan.scratch), Clock(), Logs()
    Redirection(shadow_of(plan.scratch)).install()
    block_uploads()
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
    _run_hidden_customization(plan.scratch)
    clock.lap()


def _run_hidden_customization(scratch: str) -> None:
    """Run the user's own `sitecustomize`, if ours has taken its place."""
    others = [path for path in sys.path if not path.startswith(scratch)]
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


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
