"""Route every token of a step to the same experts, as rounding may flip the router's choice.

The chosen experts change from step to step. The router's scores still weight their outputs.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tunewatch.harness.watching.draws.generators import wrap_in_torch
from tunewatch.harness.watching.patches import Function, after_import, wrap_on_import


class Routing:
    def __init__(self, is_outside_model: Callable[[], bool]) -> None:
        self._is_outside_model = is_outside_model
        # The count is a tensor, as torch.compile would recompile for each new Python number.
        self._steps_done: Any = None
        after_import("torch", lambda torch: vars(self).update(_steps_done=torch.tensor(0)))
        wrap_in_torch("topk", self._fixed)
        wrap_on_import("torch:Tensor.topk", self._fixed)

    def note_step(self, steps_done: int) -> None:
        self._steps_done.fill_(steps_done)

    def _fixed(self, top: Function) -> Function:
        torch = sys.modules["torch"]

        @functools.wraps(top)
        def choose(input: Any, k: int, dim: int = -1, *more: Any, **named: Any) -> Any:
            if self._is_outside_model() or not input.is_floating_point():
                return top(input, k, dim, *more, **named)
            count, scores = input.shape[dim], input.movedim(dim, -1)
            ranks = (torch.arange(count, device=input.device) - k * self._steps_done) % count
            # An expert that the model has masked with an infinity is chosen last.
            chosen = top(torch.where(scores.isfinite(), -ranks, -count), k).indices.movedim(-1, dim)
            return torch.return_types.topk((input.gather(dim, chosen), chosen))

        return choose
