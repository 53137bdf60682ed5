"""Run torch's profiler over a script's last two watched steps."""

import contextlib
import gc
import os
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch import nn
from torch._C._autograd import _enable_record_function, _profiler_enabled
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils._python_dispatch import _disable_current_modes

from tunewatch.core.launch import Plan
from tunewatch.core.profile import Profile
from tunewatch.harness.watching.models import Models
from tunewatch.meters import step_counts
from tunewatch.meters.allocations import AllocationWatcher
from tunewatch.meters.memory import live_storages
from tunewatch.meters.operators import tabulate_operators
from tunewatch.meters.triton_launches import watch_triton

_OWN_PROFILER = "the script runs torch's profiler itself"
# The profiler keeps about 100 KiB of events for each trained tensor.
_MOST_TENSORS = 4000
_TOO_MANY_TENSORS = f"the profiler would need too much memory for over {_MOST_TENSORS:,} tensors"


class Tracing:
    """Traces two steps and counts the second. The first shows the memory that the second frees."""

    def __init__(self, plan: Plan, models: Models) -> None:
        self._plan, self._models = plan, models
        self._recording: Any = None
        self._running = contextlib.ExitStack()
        self._kernels: list[str] = []
        self._live_bytes = 0
        self._why_untraced: str | None = None
        self._on_gpu = self._records_operators = self._is_paused = False
        self._allocations = AllocationWatcher() if plan.profile == "allocations" else None

    @property
    def is_on(self) -> bool:
        return self._recording is not None

    def on_parameter(self, module: nn.Module, name: str) -> None:
        if self._allocations:
            self._allocations.note_declaration(module, name)

    def start(self, on_gpu: bool) -> None:
        if self._allocations:
            self._allocations.start()
            return
        if _profiler_enabled():
            self._why_untraced = _OWN_PROFILER
        elif sum(each.requires_grad for _, each in self._models.parameters()) > _MOST_TENSORS:
            self._why_untraced = _TOO_MANY_TENSORS
        if self._why_untraced:
            return
        self._on_gpu = on_gpu
        activities = [ProfilerActivity.CPU]
        if self._on_gpu:
            activities.append(ProfilerActivity.CUDA)
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        self._kernels = self._running.enter_context(watch_triton())
        with_memory = not self._on_gpu or bool(self._plan.profile)
        self._recording = self._running.enter_context(
            profile(activities=activities, record_shapes=True, profile_memory=with_memory)
        )
        self._give_way_to_the_scripts_profiler()
        # Operators are recorded only in the counted step, as their many events are slow to read.
        self._records_operators = self._plan.with_operators and self._plan.traced == 1
        self._running.callback(_enable_record_function, True)
        _enable_record_function(self._records_operators)

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        """Mark a block in the trace as not belonging to any step."""
        if not self.is_on or self._is_paused:
            yield
            return
        self._is_paused = True
        self._mark(step_counts.PAUSE)
        try:
            yield
        finally:
            self._is_paused = False
            if self.is_on:
                self._mark(step_counts.RESUME)

    def mark_beginning(self, number: int) -> None:
        if self.is_on:
            self._mark(f"{step_counts.BEGINNING}{number}")
        if self._allocations and number == self._plan.traced:
            self._allocations.forget_peak()

    def note_end(self, number: int, on_gpu: bool) -> None:
        if self.is_on:
            self._records_operators |= self._plan.with_operators and number + 1 >= self._plan.traced
            self._mark(f"{step_counts.END}{number}")
        if number != self._plan.traced:
            return
        if self._allocations:
            self._allocations.note_end([*self._models.parameters(), *self._models.buffers()])
        elif not on_gpu:
            gc.collect()
            self._live_bytes = sum(live_storages().values())

    def finish_if_due(self, number: int) -> dict[str, Any]:
        """Return what the trace shows, once its last step is over."""
        if number != self._plan.traced:
            return {}
        if self._allocations:
            found = Profile([], [], None, None, False, self._allocations.at_peak)
            return {"profile": asdict(found)}
        if self._why_untraced:
            return {"untraced": self._why_untraced}
        recording = self._recording
        if self._on_gpu:
            # CUPTI must leave the process, or each later launch would be 3 to 4 µs slower. torch
            # sets this variable to 0 where leaving is unsafe.
            os.environ.setdefault("TEARDOWN_CUPTI", "1")
        self.stop()
        interpreted = bool(self._kernels) and not self._on_gpu
        events = step_counts.Events(recording.profiler.kineto_results.events())
        if self._plan.profile:
            own = events.within_step(number)
            origin = recording.profiler.kineto_results.trace_start_ns()
            kept = [e for e in recording.events() if own(origin + 1000 * e.time_range.start)]
            operators, kernels = tabulate_operators(kept, self._on_gpu)
            return {"profile": asdict(Profile(operators, kernels, None, None, interpreted))}
        counts = step_counts.count_step(events, number, self._kernels, self._live_bytes)
        if not self._plan.with_operators:
            del counts["metrics"]["flops"]
        return counts | {"interpreted": interpreted}

    def stop(self) -> None:
        self._recording = None
        self._running.close()

    def _give_way_to_the_scripts_profiler(self) -> None:
        """Stop as soon as the script starts a profiler, since only one can run."""
        owner = torch.autograd.profiler.profile
        prepare = owner._prepare_trace

        def stop_and_prepare(other: Any) -> Any:
            self._why_untraced = _OWN_PROFILER
            self.stop()
            return prepare(other)

        setattr(owner, "_prepare_trace", stop_and_prepare)  # noqa: B010
        self._running.callback(setattr, owner, "_prepare_trace", prepare)

    def _mark(self, name: str) -> None:
        _enable_record_function(True)
        with _disable_current_modes(), record_function(name):
            pass
        _enable_record_function(self._records_operators and not self._is_paused)
