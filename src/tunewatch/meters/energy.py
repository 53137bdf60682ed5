"""`energy`: joules per call from NVML's counter, with mean and peak watts."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tunewatch.core.metric import Measurement
from tunewatch.core.settings import Effort
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.nvml import Conditions, current_card

# The counter moves about ten times a second, so power is taken between two of its moves.
_LEAST_SECONDS = 0.55
_POLL_SECONDS = 0.004
# The first moves still cover time before the load began.
_MOVES_TO_SETTLE = 2
_MOVE_UNCERTAINTY = 0.03
_GIVE_UP_SECONDS = 3.0
_TRIAL_SECONDS = 0.02
# A reset below either is taken to draw the same power as the call.
_NEGLIGIBLE_SHARE = 0.1
_NEGLIGIBLE_SECONDS = 0.001
_LEAST_RUN_SHARE = 0.1


class _Draw(NamedTuple):
    mean_watts: float
    peak_watts: float
    seconds_per_call: float


def measure_energy(call: Call, effort: Effort) -> Measurement:
    conditions = Conditions()
    resetting = running = 0.0

    def cycle() -> None:
        nonlocal resetting, running
        began = time.perf_counter()
        call.prepare()
        prepared = time.perf_counter()
        call.run()
        call.synchronize()
        resetting += prepared - began
        running += time.perf_counter() - prepared

    cycles = 0
    while resetting + running < _TRIAL_SECONDS:
        cycle()
        cycles += 1
    # A whole number of cycles, since the phases of a long step draw different power.
    period = (resetting + running) / cycles
    seconds = period * math.ceil(max(_LEAST_SECONDS, effort.budget / 2) / period)
    reset_watts = None
    if resetting > max(_NEGLIGIBLE_SHARE * running, _NEGLIGIBLE_SECONDS * cycles):
        # The counter cannot tell a reset from a run, and a reset may be a whole forward pass.
        reset_watts = _draw(call.prepare, _LEAST_SECONDS, Conditions()).mean_watts
    resetting = running = 0.0
    both = _draw(cycle, seconds, conditions)
    run_share = running / (resetting + running)
    watts = (both.mean_watts - (1 - run_share) * (reset_watts or both.mean_watts)) / run_share
    if watts <= 0 or run_share < _LEAST_RUN_SHARE:
        raise Unavailable("the call is too short to tell its energy from its reset's")
    return conditions.attach(
        Measurement(watts * both.seconds_per_call * run_share, "J"),
        mean_watts=round(watts, 1),
        peak_watts=round(max(watts, both.peak_watts), 1),
    )


def _draw(work: Callable[[], None], seconds: float, conditions: Conditions) -> _Draw:
    """Repeat `work` while another thread watches the sensors."""
    calls, stop = 0, threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_watch, seconds, conditions, stop)
        began = time.perf_counter()
        try:
            while not (calls and watching.done()):
                work()
                calls += 1
        finally:
            stop.set()
        elapsed = time.perf_counter() - began
    mean_watts, peak_watts = watching.result()
    return _Draw(mean_watts, peak_watts, elapsed / calls)


def _watch(seconds: float, conditions: Conditions, stop: threading.Event) -> tuple[float, float]:
    """Mean and peak watts between two moves of the counter that are `seconds` apart."""
    card = current_card()
    asked = last_move = time.perf_counter()
    joules, moves, peak = card.joules(), 0, 0.0
    start: tuple[float, float] | None = None
    while not stop.wait(_POLL_SECONDS) and asked - last_move < _GIVE_UP_SECONDS:
        earlier, asked_before, asked = joules, asked, time.perf_counter()
        joules, now = card.joules(), time.perf_counter()
        moves += joules != earlier
        if joules == earlier or moves < _MOVES_TO_SETTLE:
            continue
        peak = max(peak, card.watts())
        conditions.observe()
        # The move lies between the last two questions. Slow answers would misplace it, so
        # wait for quick ones, less and less choosily.
        if now - asked_before > _MOVE_UNCERTAINTY * (1 + 2 * (now - last_move)):
            continue
        last_move = now
        start = start or (now, joules)
        if now - start[0] >= seconds:
            return (joules - start[1]) / (now - start[0]), peak
    raise Unavailable("the card's energy counter does not move")
