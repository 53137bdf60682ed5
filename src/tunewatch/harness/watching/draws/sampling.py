"""Note the tokens that a script samples in its watched steps, or replay an earlier run's tokens."""

import functools
import statistics
from collections import deque
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.draws.generators import (
    is_repeated_by_torch,
    own_rank,
    wrap_in_torch,
)
from tunewatch.harness.watching.patches import Function, wrap_on_import

# A process notes at most this many sampled tokens, which bounds the size of its reports.
_MOST_TOKENS = 1 << 20


class Sampling:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.is_on = True
        self._sampled: list[Any] = []
        self._tokens_left = _MOST_TOKENS
        self._probabilities: list[float] = []
        wrap_in_torch("multinomial", self._noting)
        wrap_on_import("torch:Tensor.multinomial", self._noting)

    def take(self) -> list[Any]:
        sampled, self._sampled = self._sampled, []
        return [each.tolist() for each in sampled]

    def take_figures(self) -> dict[str, float]:
        """Return the replayed tokens' mean probability, which shows a change in the sampling."""
        found, self._probabilities = self._probabilities, []
        return {"probability of the sampled tokens": statistics.fmean(found)} if found else {}

    @functools.cached_property
    def _tokens_to_replay(self) -> deque[Any]:
        return deque(self._plan.sampled[own_rank() % len(self._plan.sampled)])

    def _noting(self, sample: Function) -> Function:
        @functools.wraps(sample)
        def noted(input: Any, *arguments: Any, **options: Any) -> Any:
            tokens = sample(input, *arguments, **options)
            if is_repeated_by_torch() or not self.is_on or tokens.numel() > self._tokens_left:
                return tokens
            self._tokens_left -= tokens.numel()
            if self._plan.sampled and self._tokens_to_replay:
                given = tokens.new_tensor(self._tokens_to_replay.popleft())
                if given.shape == tokens.shape and given.max() < input.shape[-1]:
                    tokens, chances = given, input.gather(-1, given) / input.sum(-1, keepdim=True)
                    self._probabilities.append(float(chances.detach().mean()))
            self._sampled.append(tokens)
            return tokens

        return noted
