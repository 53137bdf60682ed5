"""From a model's logits to the distribution that the next token is drawn from."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    """The sampling settings. A temperature of 0 is greedy. Each use of a token is penalised."""

    temperature: float = 0.0
    top_p: float = 1.0
    frequency_penalty: float = 0.0

    def distribution(self, logits: Tensor, generated: Tensor, counted: Tensor) -> Tensor:
        """Turn `logits`, which is [rows, places, vocabulary], into probabilities.

        At each place, the first `counted[row, place]` tokens of `generated[row]` have been used.
        """
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.frequency_penalty:
            used = torch.arange(generated.shape[1], device=logits.device) < counted[..., None]
            penalties = -self.frequency_penalty * used.to(logits.dtype)
            logits = logits.scatter_add(-1, generated[:, None].expand_as(used), penalties)
        if not self.temperature:
            return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)
        shares = (logits / self.temperature).softmax(-1)
        return _nucleus(shares, self.top_p) if self.top_p < 1 else shares


def draw(weights: Tensor) -> Tensor:
    """Draw an index along the last dimension by weight, as the winner of an exponential race."""
    clocks = torch.empty_like(weights).exponential_().clamp_(min=torch.finfo(weights.dtype).tiny)
    return (weights / clocks).argmax(-1)


def _nucleus(shares: Tensor, top_p: float) -> Tensor:
    """Keep the fewest likeliest tokens that together reach `top_p`."""
    ordered, order = shares.sort(-1, descending=True)
    ordered = ordered.masked_fill(ordered.cumsum(-1) - ordered >= top_p, 0)
    return torch.empty_like(shares).scatter_(-1, order, ordered / ordered.sum(-1, keepdim=True))
