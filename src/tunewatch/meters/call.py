"""The call that every meter is given, and the exception with which it declines."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


class Unavailable(Exception):
    """This device or step cannot give the metric. The message says why."""


@dataclass(frozen=True)
class Call:
    """The measured function `run`, and the unmeasured `reset` that precedes each call of it."""

    run: Callable[[], object]
    reset: Callable[[], object]
    on_gpu: bool

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def prepare(self) -> None:
        """Reset, and wait until the device has nothing left to do."""
        self.reset()
        self.synchronize()
