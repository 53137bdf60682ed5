"""Follow a script from one optimizer step to the next, and report each to the runner.

A step opens with a forward or backward pass. Once an optimizer has stepped, the next such pass
closes it. So several optimizers share a step, and so does what the script logs after them.
"""

import os
import signal
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tunewatch.core.launch import WITH_THE_PROFILER, Plan
from tunewatch.core.stack import imported_versions
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.costs import Costs
from tunewatch.harness.watching.learning import Learning, has_parameters
from tunewatch.harness.watching.logs import Logs
from tunewatch.harness.watching.packages import Packages
from tunewatch.meters import contention, host_memory

# After its last step, a script has this many seconds in which to log.
_SECONDS_TO_LOG = 1.0


class Watcher:
    def __init__(self, plan: Plan, channel: Channel, clock: Clock, logs: Logs) -> None:
        self._plan, self._channel, self._logs = plan, channel, logs
        self._learning = Learning(plan)
        self._costs = Costs(plan, clock, self._learning.devices, self._learning.models)
        self._packages = Packages()
        self._number = 0
        self._stepped: list[int] = []
        # An optimizer may wrap another one, or call its base class, and both are reported.
        self._depth = 0
        self._rank, self._ranks = 0, 1
        self._active = True
        self._was_let_in = False
        # Beyond the watched steps, each step of this optimizer is only timed.
        self._timed_optimizer: int | None = None

    def on_parameter(self, module: nn.Module, name: str, parameter: object) -> None:
        self._wait_to_be_let_in()
        self._costs.on_parameter(module, name)

    def on_forward(
        self, module: nn.Module, arguments: tuple[object, ...], options: Mapping[str, object]
    ) -> None:
        is_known = self._learning.models.knows(module)
        if not (self._active and has_parameters(module) and self._open_step()):
            return
        is_training = torch.is_grad_enabled()
        with self._costs.watching(wait=not is_known):
            if not is_known:
                self._learning.meet(list(module.parameters()))
                self._packages.note([*module.modules(), *module.parameters()])
            if is_training:
                self._learning.note_inputs(arguments, options)

    def on_backward(self, roots: object) -> None:
        if self._open_step():
            with self._costs.watching(wait=False):
                self._learning.note_backward(roots)

    def on_clipping(self, parameters: list[torch.Tensor]) -> None:
        if self._active:
            with self._costs.watching():
                self._learning.note_gradients(parameters)

    def before_optimizer(self, optimizer: Optimizer, arguments: Any, options: Any) -> Any:
        if self._number > self._plan.steps and not self._timed_optimizer:
            self._stay()
        self._depth += 1
        if self._depth > 1 or not self._active:
            return None
        closure = arguments[1] if len(arguments) > 1 else options.get("closure")
        # With a closure, the forward pass that opens the step is still to come.
        begins_anew = callable(closure) or id(optimizer) in self._stepped or not self._number
        if begins_anew and not self._open_step():
            return None if self._timed_optimizer else self._stay()
        _set_alarm(0)
        with self._costs.watching():
            self._packages.note([optimizer])
            self._learning.before_update(optimizer)
            if not callable(closure):
                self._learning.take_gradients(optimizer)
                return None

        def run_closure() -> object:
            loss = closure()
            with self._costs.watching():
                self._learning.take_gradients(optimizer)
            return loss

        if len(arguments) > 1:
            return (optimizer, run_closure, *arguments[2:]), options
        return arguments, options | {"closure": run_closure}

    def after_optimizer(self, optimizer: Optimizer, *_: object) -> None:
        self._depth -= 1
        if not self._depth and id(optimizer) == self._timed_optimizer:
            self._end_unwatched_step()
        if self._depth or not self._active:
            return
        self._stepped.append(id(optimizer))
        with self._costs.watching():
            self._costs.end_step(self._number)
            self._learning.after_update(optimizer)
            if len(self._stepped) == 1:
                has_room = self._number > 1 or self._costs.has_room_for_another()
                self._wait_for_turn(self._number, has_room)
        if len(self._stepped) == 1 and self._number == self._plan.traced - 2:
            self._costs.start_trace()
            self._wait_for_turn(self._number + WITH_THE_PROFILER)
        if self._number == self._plan.steps:
            _set_alarm(_SECONDS_TO_LOG, self.on_exit)

    def on_exit(self, *_: object) -> None:
        if self._active and self._stepped:
            self._close_step()
        if self._active:
            self._costs.abandon_trace()

    def on_fork(self) -> None:
        """Leave a data loader's worker alone. A fork before any training may be a rank."""
        self._active = not self._number
        self._timed_optimizer = None

    def _end_unwatched_step(self) -> None:
        seconds = self._costs.end_unwatched_step()
        # One rank has waited at the start of the first such step, and several wait at its end.
        self._wait_for_turn(self._number + (self._ranks == 1), seconds=seconds)
        self._number += 1

    def _wait_to_be_let_in(self) -> None:
        """Wait before the first model is made, until the runner knows that there is room."""
        if self._active and not self._was_let_in:
            self._was_let_in = True
            with self._costs.clock.stopped():
                self._wait("model")
                self._plan.refresh()

    def _wait_for_turn(
        self, number: float, has_room: bool = True, seconds: float | None = None
    ) -> None:
        self._rank, self._ranks = _place_among_ranks()
        with self._costs.clock.stopped():
            place = {"rank": self._rank, "ranks": self._ranks, "number": number}
            self._wait("turn", **place, has_room=has_room, seconds=seconds)

    def _wait(self, event: str, **fields: object) -> None:
        reply = self._channel.wait(event, **fields)
        if reply.stops_spinning:
            contention.stop_spinning()

    def _open_step(self) -> bool:
        """Open a step unless one is open, and say whether it is watched."""
        self._wait_to_be_let_in()
        if self._active and (self._stepped or not self._number):
            if self._number:
                if self._plan.goes_on and self._number == self._plan.steps:
                    self._timed_optimizer = self._stepped[0]
                self._close_step()
                if self._timed_optimizer:
                    host_memory.keep_what_is_freed()
            else:
                self._logs.take()
            self._number += 1
            if self._active:
                self._costs.begin_step(self._number, traced=0 < self._plan.traced <= 2)
        return self._active

    def _close_step(self) -> None:
        self._stepped, self._active = [], self._number < self._plan.steps
        with self._costs.watching():
            observed, tokens = self._learning.finish_step()
            observed["logged"] = self._logs.take()
            cost = self._costs.finish_step() | {"tokens": tokens}
        with self._costs.clock.stopped():
            cost |= self._costs.finish_trace(self._number)
            error = max(self._learning.rounding_error, cost.pop("rounding_error", 0))
            report = {"observed": observed, "cost": cost, "rounding_error": error}
            versions = imported_versions(self._plan.packages) if self._number == 1 else {}
            report["packages"] = self._packages.used() if self._number == 1 else []
            self._channel.send("step", rank=self._rank, versions=versions, **report)
        # One of several ranks must go on, as the others may be waiting for it.
        if self._active or self._ranks > 1:
            return
        if self._timed_optimizer:
            self._wait_for_turn(self._number + 1)
        else:
            self._stay()

    def _stay(self) -> None:
        """Wait for the runner to end this process."""
        self._channel.wait("finished")


def _place_among_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank, ranks = os.environ.get("RANK", ""), os.environ.get("LOCAL_WORLD_SIZE", "")
    return (int(rank), int(ranks)) if rank.isdigit() and ranks.isdigit() else (0, 1)


def _set_alarm(seconds: float, handler: Any = None) -> None:
    """Call `handler` after a while, or with 0 seconds call our alarm off."""
    if threading.current_thread() is not threading.main_thread():
        return
    if handler:
        signal.signal(signal.SIGALRM, handler)
    if isinstance(getattr(signal.getsignal(signal.SIGALRM), "__self__", None), Watcher):
        signal.setitimer(signal.ITIMER_REAL, seconds)
