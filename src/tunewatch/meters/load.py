"""Calls made back to back, as a training loop makes them, and the time that they took."""

import time
from typing import NamedTuple

from tunewatch.meters.call import Call


class Tally(NamedTuple):
    calls: int = 0
    resetting: float = 0.0
    running: float = 0.0


class Load:
    """A stream of calls. Its `tally` is replaced whole, so another thread may read it."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.tally = Tally()

    def time_once(self) -> float:
        began = time.perf_counter()
        self.call.prepare()
        prepared = time.perf_counter()
        self.call.run()
        self.call.synchronize()
        seconds = time.perf_counter() - prepared
        calls, resetting, running = self.tally
        self.tally = Tally(calls + 1, resetting + prepared - began, running + seconds)
        return seconds

    def keep_up(self, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            self.time_once()
