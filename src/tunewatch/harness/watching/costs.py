"""Measure what each optimizer step costs, leaving out the time and memory of the watching."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.models import Models
from tunewatch.harness.watching.tracing import Tracing
from tunewatch.meters import allocator, host_memory

# A second run needs as much again, and the optimizer's state is only just there.
_ROOM = 1.5


class Costs:
    def __init__(
        self, plan: Plan, clock: Clock, devices: set[torch.device], models: Models
    ) -> None:
        """Measure on `devices`, which fill in as the script's models are met."""
        self.clock, self._devices = clock, devices
        self._tracing = Tracing(plan, models)
        self._cost: dict[str, Any] = {}
        self._peak = 0

    @property
    def _gpus(self) -> list[torch.device]:
        return [device for device in self._devices if device.type == "cuda"]

    @contextlib.contextmanager
    def watching(self, wait: bool = True) -> Iterator[None]:
        """Leave a block out of every cost. Unless it `wait`s, it must give the GPU no real work."""
        if wait:
            self._synchronize()
        with (
            self.clock.stopped(),
            _disable_current_modes(),
            self._tracing.unseen(),
            torch._C.DisableTorchFunction(),
            torch.no_grad(),
        ):
            if wait:
                self._peak = max(self._peak, self._tensor_bytes("peak"))
            yield
            if wait:
                self._synchronize()
                for gpu in self._gpus:
                    allocator.reset_peak(gpu)

    def on_parameter(self, module: nn.Module, name: str) -> None:
        self._tracing.on_parameter(module, name)

    def begin_step(self, number: int, traced: bool) -> None:
        """Note a step's first pass. The profiler starts here if even the first step is `traced`."""
        with self.clock.stopped():
            if number == 1:
                self._cost["startup_time"] = self.clock.lap()
                self._cost["host_memory"] = host_memory.peak()
                if traced:
                    self.start_trace()
            self._cost["level"] = self._tensor_bytes("current")
            self._tracing.mark_beginning(number)

    def end_step(self, number: int) -> None:
        """Note the end of an optimizer's work. Call it while `watching`."""
        self._cost["seconds"] = self._cost.get("seconds", 0) + self.clock.lap()
        self._cost["traced"] = self._tracing.is_on
        # An allocator that counts nothing must not pass for a step that needs nothing.
        if self._gpus and self._peak:
            self._cost["total_memory"] = self._peak
        # The profiler's own data would count as the script's.
        if not self._tracing.is_on:
            self._cost["host_memory"] = host_memory.peak()
            self._cost["live_bytes"] = host_memory.live() + self._tensor_bytes("current")
        self._tracing.note_end(number, on_gpu=bool(self._gpus))

    def end_unwatched_step(self) -> float:
        self._synchronize()
        return self.clock.lap()

    def start_trace(self) -> None:
        with self.clock.stopped():
            self._tracing.start(on_gpu=bool(self._gpus) or torch.cuda.is_initialized())

    def finish_step(self) -> dict[str, Any]:
        cost, self._cost, self._peak = self._cost, {}, 0
        level = cost.pop("level", 0)
        if "total_memory" in cost:
            cost["peak_memory"] = cost["total_memory"] - level
        return cost

    def finish_trace(self, number: int) -> dict[str, Any]:
        return self._tracing.finish_if_due(number)

    def abandon_trace(self) -> None:
        self._tracing.stop()

    def has_room_for_another(self) -> bool:
        """Say whether a second run like this one would fit beside it."""
        spaces = [torch.cuda.mem_get_info(gpu) for gpu in self._gpus]
        fits_on_gpus = all(free > _ROOM * (total - free) for free, total in spaces)
        return fits_on_gpus and host_memory.available() > _ROOM * host_memory.peak()

    def _synchronize(self) -> None:
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)

    def _tensor_bytes(self, which: str) -> int:
        return sum(allocator.tensor_bytes(which, gpu) for gpu in self._gpus)
