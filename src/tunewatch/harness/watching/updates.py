"""Tell the watcher when torch's optimizers update the weights, however they are called."""

import functools
import inspect
import sys
import traceback
from typing import Any

import torch
from torch.optim import Optimizer

from tunewatch.harness.watching.draws.generators import is_in_backward
from tunewatch.harness.watching.learning import Update
from tunewatch.harness.watching.unsupported import refuse
from tunewatch.harness.watching.watcher import Watcher


class Updates:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        # Hooks nest if an optimizer wraps another or calls its base class. Only the outermost
        # counts.
        self._depth = 0
        self._pending: list[Update] = []
        self._count = 0
        # An engine such as DeepSpeed's reports its updates itself.
        self.is_left_to_engine = False

    def before_optimizer(self, optimizer: Optimizer, arguments: Any, options: Any) -> Any:
        self._depth += 1
        if self._depth > 1 or not self._watcher.is_on or self.is_left_to_engine:
            return None
        if is_capturing():
            refuse("it captures its optimizer in a CUDA graph, whose steps cannot be watched")
        self._count += 1
        self._watcher.by_hand.is_ruled_out = True
        update = Update(optimizer, optimizer.param_groups)
        closure = arguments[1] if len(arguments) > 1 else options.get("closure")
        self._watcher.before_update(update, opens_step=callable(closure))
        if not callable(closure):
            self._watcher.take_gradients(update)
            return None

        def run_closure() -> object:
            loss = closure()
            self._watcher.take_gradients(update)
            return loss

        if len(arguments) > 1:
            return (optimizer, run_closure, *arguments[2:]), options
        return arguments, options | {"closure": run_closure}

    def after_optimizer(self, optimizer: Optimizer, *_: object) -> None:
        self._depth -= 1
        if self._depth or not self._watcher.is_on or self.is_left_to_engine:
            return
        self._pending.append(Update(optimizer, optimizer.param_groups))
        if not is_in_backward():
            self.after_backward()

    def after_backward(self) -> None:
        """Report the pending updates. They waited, as no profiler can start in a backward pass."""
        updates, self._pending = self._pending, []
        if updates:
            self._watcher.after_update(*updates)

    def forget_failed_step(self) -> None:
        """Reset the depth if an optimizer has raised an error, after which torch calls no hook."""
        if self._depth:
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
            self._depth *= inspect.getfile(Optimizer) in files

    def watch_scaler(self, scaler: Any) -> None:
        """Patch a GradScaler's class, to note unscaled losses and gradients, and skipped steps."""
        scale, unscale, step = scaler.scale, scaler.unscale_, scaler.step
        learning = self._watcher.learning

        @functools.wraps(scale)
        def scale_and_note(own: Any, outputs: Any) -> Any:
            scaled = scale(own, outputs)
            learning.scale = own._scale if own.is_enabled() else None
            return scaled

        @functools.wraps(unscale)
        def unscale_and_note(own: Any, optimizer: Optimizer) -> None:
            unscale(own, optimizer)
            learning.note_unscaled(Update(optimizer, optimizer.param_groups))

        @functools.wraps(step)
        def step_or_skip(own: Any, optimizer: Optimizer, *arguments: Any, **options: Any) -> Any:
            count = self._count
            result = step(own, optimizer, *arguments, **options)
            if count == self._count:
                self.before_optimizer(optimizer, (optimizer,), {})
                self.after_optimizer(optimizer)
            return result

        scaler.scale, scaler.unscale_, scaler.step = scale_and_note, unscale_and_note, step_or_skip


def is_capturing() -> bool:
    """Say whether a CUDA graph is being captured. Any wait for the GPU would then fail."""
    return torch.cuda.is_initialized() and bool(torch.cuda.is_current_stream_capturing())
