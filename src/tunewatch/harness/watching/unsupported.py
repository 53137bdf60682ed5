"""Refuse at once a run that cannot be watched, so that it neither hangs nor misleads."""

import functools
import os
import signal
from dataclasses import asdict
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.patches import Function, wrap_on_import

SEVERAL_NODES = "it trains on several nodes, and tunewatch watches only one: give it one node"


def refuse(reason: str) -> None:
    """Report the reason and kill this process, so that the script cannot catch it and go on."""
    outcome = asdict(Outcome(Status.FAILED, reason))
    Channel(Plan.of_this_process().scratch).send("failure", outcome=outcome, versions={})
    os.kill(os.getpid(), signal.SIGKILL)


def refuse_several_nodes() -> None:
    """Have torch's launcher and its ranks refuse to wait for other hosts."""

    def checking_launch(launch: Function) -> Function:
        @functools.wraps(launch)
        def checked(config: Any, *arguments: Any, **options: Any) -> Any:
            if config.min_nodes > 1:
                refuse(SEVERAL_NODES)
            return launch(config, *arguments, **options)

        return checked

    def checking_group(meet: Function) -> Function:
        @functools.wraps(meet)
        def checked(*arguments: Any, **options: Any) -> Any:
            ranks, here = (os.environ.get(name) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
            if ranks and here and int(ranks) > int(here):
                refuse(SEVERAL_NODES)
            return meet(*arguments, **options)

        return checked

    wrap_on_import("torch.distributed.launcher.api:launch_agent", checking_launch)
    wrap_on_import("torch.distributed.distributed_c10d:rendezvous", checking_group)
