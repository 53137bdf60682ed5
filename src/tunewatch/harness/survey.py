"""Look at a case while it is counted: at what it runs, what it uses and what it computes."""

import functools
import math
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunewatch.core.footprint import Footprint, Survey
from tunewatch.core.record import Outcome
from tunewatch.core.subject import Subject
from tunewatch.harness.benchmark import Benchmark
from tunewatch.harness.step import Step
from tunewatch.meters.audit import Audit
from tunewatch.meters.contention import stop_spinning
from tunewatch.meters.python_calls import PythonCalls

if TYPE_CHECKING:
    from tunewatch.harness.built_case import BuiltCase
    from tunewatch.meters.results import SketchedResult

# To find a step's quickest call, make at most this many more calls.
_MOST_TIMED_CALLS = 20
# Those calls together get this many seconds, so a slow step is not called again.
_TIMED_SECONDS = 0.02


class Surveyor:
    """Watches one case from its build on. The `moved` packages may differ between the sides."""

    def __init__(self, benchmark: Benchmark, suite: str, moved: Collection[str]) -> None:
        self._suite, self._moved, self._audit = suite, moved, Audit()
        self._calls = PythonCalls()
        self._built: BuiltCase | None = None
        self._footprint = Survey().footprint
        self._results: list[SketchedResult] = []
        self._rounding_error = 0.0
        self._runs = 0
        self._quickest_seconds = math.inf
        self._awaits_first_call = True
        self.only_checks = False
        self._sketching_seconds = 0.0
        self._is_on_cpu = benchmark.device == "cpu"
        self._share_cores()
        vars(benchmark)["build"] = functools.partial(self._build, benchmark.build)

    def look_at(self, built: "BuiltCase") -> None:
        """Take the footprint and the outputs now, when both sides have made equally many calls."""
        self._awaits_first_call = False
        # A class may override `trial`, and then return something other than a `BuiltCase`.
        if not hasattr(built, "call"):
            return
        step, self.only_checks = self._step, self._step.only_checked
        if self.only_checks:
            return
        from tunewatch.meters.footprint import take_footprint

        self._built = built
        roots = {"the step": step.run, "its reset": step.reset, "its timings": step.timings}
        if step.external:
            self._footprint = Footprint(blind="it works in another process")
        else:
            followed = {self._suite, *self._moved}
            self._footprint, calls, self._rounding_error = take_footprint(
                built.call, roots, followed, self._audit, built.compiled
            )
            built.is_warm = True
            self._calls.counts += calls.counts
            self._calls.imports |= calls.imports
        if step.outputs:
            built.call.prepare()
            self._note_results(step.outputs())

    def finish(self, outcome: Outcome) -> tuple[Outcome, Survey]:
        """Return the survey, and the outcome with the survey's time taken out of its first call."""
        own = {self._suite, "tunewatch", *Subject.of_this_process().packages}
        survey = Survey(packages=self._calls.packages_used(own))
        if self._built is None:
            return outcome, survey
        import torch

        from tunewatch.meters.binaries import find_moved_files

        if first := outcome.metrics.get("first_call_time"):
            seconds = first.value - self._sketching_seconds
            outcome.metrics["first_call_time"] = replace(first, value=seconds)
        folders, binaries = find_moved_files(self._moved, survey.packages)
        quickest = 0.0 if self._built.interpreted else self._quickest(self._built)
        launches = outcome.metrics.get("launches")
        operators = self._footprint.operators | (launches.details["by_name"] if launches else {})
        footprint = replace(
            self._footprint,
            operators=operators,
            files=self._footprint.files | binaries,
            folders=folders,
            seconds=quickest,
        )
        uses_autotuner = any("triton.runtime.autotuner" in name for name in footprint.calls)
        survey = replace(
            survey,
            footprint=footprint,
            calls=self._runs,
            builds_alone=bool(torch.backends.cudnn.benchmark),
            autotunes=self._built.compiled or uses_autotuner,
        )
        return outcome, self._with_results(survey, outcome) if outcome.has_result else survey

    def _with_results(self, survey: Survey, outcome: Outcome) -> Survey:
        from tunewatch.meters.results import names_with_nan

        assert self._built is not None
        digests = [*(result.digest() for result in self._results), repr(outcome.figures)]
        observations = [
            result.observation(outcome.figures, [self._rounding_error]) for result in self._results
        ]
        late = replace(self._built.call, run=self._step.outputs or self._step.run)
        # Calling `outputs` again is often costly, and the error check has just found no NaN there.
        is_checked = self._step.outputs is not None and "error" in outcome.metrics
        # A step in Triton's interpreter is too slow to have made many calls, so it is not checked.
        nan = [] if is_checked or self._built.interpreted else names_with_nan(late)
        return replace(
            survey, results=" ".join(digests), not_numbers=nan, observations=observations
        )

    def _build(self, build: Callable[..., Any], *params: object) -> Any:
        with self._calls.counting():
            step = build(*params)
        self._share_cores()
        if not isinstance(step, Step):
            return step
        self._step = step
        return replace(step, run=self._run)

    def _share_cores(self) -> None:
        """Let waiting threads sleep, as the other side is counted at the same time."""
        if self._is_on_cpu and "torch" in sys.modules:
            stop_spinning()

    def _run(self) -> object:
        """Call the step. Sketch the first call's results at once, as a reset may wipe them."""
        self._runs += 1
        if self._step.only_checked:
            with self._calls.counting():
                return self._step.run()
        began = time.perf_counter()
        result = self._step.run()
        self._quickest_seconds = min(self._quickest_seconds, time.perf_counter() - began)
        if self._runs == 1 and self._awaits_first_call:
            began = time.perf_counter()
            self._note_results(result)
            self._sketching_seconds = time.perf_counter() - began
        return result

    def _note_results(self, result: object) -> None:
        from tunewatch.meters.results import SketchedResult

        self._results.append(SketchedResult(result))

    def _quickest(self, built: "BuiltCase") -> float:
        """Return the host's seconds for the quickest call. A short step is called some more."""
        deadline = time.monotonic() + _TIMED_SECONDS
        for _ in range(_MOST_TIMED_CALLS):
            if time.monotonic() + self._quickest_seconds > deadline:
                break
            built.call.prepare()
            built.call.run()
        return self._quickest_seconds
