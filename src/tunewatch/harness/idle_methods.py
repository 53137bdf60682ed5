"""Take a footprint that leaves out the methods which a case never calls.

A usual footprint has every method that the step's code names, as one call cannot show a rare
branch. This one watches many calls instead, which is still far quicker than timing them in pairs.
"""

import threading
import time
from collections.abc import Collection
from types import CodeType

import torch

from tunewatch.core.footprint import Footprint, Survey
from tunewatch.core.metric import TURNS_FOR_MEAN
from tunewatch.harness.built_case import BuiltCase
from tunewatch.harness.survey import roots_of
from tunewatch.meters.audit import Audit
from tunewatch.meters.footprint import take_footprint
from tunewatch.meters.python_calls import PythonCalls, modules_by_file

# A pair has at most this many turns in which to find rare slow calls, and fewer if they are slow.
_WANTED_CALLS = 3 * TURNS_FOR_MEAN
_LEAST_SECONDS, _MOST_SECONDS = 1, 5


class MethodWatch:
    """A watch over one case. `early` must count the calls of its build and of its first call."""

    def __init__(self, followed: Collection[str]) -> None:
        self._followed, self._audit, self.early = followed, Audit(), PythonCalls()

    def survey(self, built: BuiltCase) -> Survey:
        """Return a survey with only the footprint, and the number of calls that were watched."""
        started_before = self._started()
        # Both sides have made equally many calls now, so their values can be compared.
        footprint, usual, _ = take_footprint(
            built.call,
            roots_of(built.step),
            self._followed,
            self._audit,
            built.compiled,
            self.early.counts,
        )
        calls = _watch(built, late := PythonCalls())
        newcomers = late.counts.keys() - self.early.counts.keys() - usual.counts.keys()
        if any(map(self._is_followed, newcomers)):
            footprint = Footprint(blind="it calls further functions now and then")
        elif built.compiled or self._started() > started_before or threading.active_count() > 1:
            footprint = Footprint(blind="a compiler, thread or process may run its methods unseen")
        return Survey(footprint, calls=calls)

    def _started(self) -> int:
        """Count the threads and processes that have been started."""
        return self._audit.threads + self._audit.processes

    def _is_followed(self, code: CodeType) -> bool:
        module = modules_by_file().get(code.co_filename, {}).get("__name__")
        return str(module).partition(".")[0] in self._followed


def _watch(built: BuiltCase, seen: PythonCalls) -> int:
    """Make many calls, note the functions that they run, and return their number."""
    calls, began = 0, time.monotonic()
    # On a GPU, autograd would call Python in another thread.
    with torch.autograd.set_multithreading_enabled(False), seen.counting():
        while _needs_more(calls, time.monotonic() - began):
            built.call.prepare()
            built.call.run()
            if built.step.timings:
                built.step.timings()
            calls += 1
    return calls


def _needs_more(calls: int, seconds: float) -> bool:
    if calls < TURNS_FOR_MEAN or seconds < _LEAST_SECONDS:
        return True
    return calls < _WANTED_CALLS and seconds < _MOST_SECONDS
