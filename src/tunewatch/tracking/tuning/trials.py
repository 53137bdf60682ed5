"""Run a script's variants: briefly, with the longest samples, and against the reference."""

from collections.abc import Callable
from typing import Any

from tunewatch.analysis.numerics.samples import samples_in
from tunewatch.analysis.numerics.sentences import capital
from tunewatch.analysis.numerics.settings import Effect
from tunewatch.analysis.numerics.whole_run import Runs
from tunewatch.core.change import Verdict
from tunewatch.core.conclusion import Conclusion
from tunewatch.core.launch import Extent
from tunewatch.core.metric import METRICS, NUMERICS
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.core.units import human
from tunewatch.runners.project import Project
from tunewatch.runners.script.measuring import measure_script, rerun_script, steps_of
from tunewatch.stacks.sides import Side
from tunewatch.suite.selection import Selection
from tunewatch.tracking.compare import compare
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.tuning.search import Goal
from tunewatch.tracking.tuning.variant import MARGIN, Settings, Variant

# A search of the Trainer's settings usually takes about this many runs after the first.
_USUAL_RUNS = 6


class ScriptTrials:
    """The trials of one script, which begin with a whole run of its `reference`."""

    def __init__(
        self,
        project: Project,
        side_of: Callable[[Settings], Side],
        settings: Settings,
        goal: Goal,
        memory_limit: float,
        limits: Limits,
    ) -> None:
        self._project, self._side_of, self._goal = project, side_of, goal
        self._memory_limit, self._limits, self._say = memory_limit, limits, project.run.progress.say
        self._selection: Selection = project.select([])
        # Without placeholders, all variants have one command, and so can import ahead.
        self._standby, self._runs_ahead = project.run.standby, 0 if settings else _USUAL_RUNS
        self._standby.expected_variants = self._runs_ahead
        self._say("Running the script as it is")
        self.target = project.target_of(side_of(settings))
        self.first = measure_script([self.target], self._selection.entries[0])[0].outcome
        self.reference = self._variant(settings, self.first)

    def probe(self, settings: Settings) -> Variant:
        self._project.run.progress.show(f"Trying {self._side_of(settings)}")
        # A step is worth timing only if the reference has timed it too.
        has_later_steps = max(_seconds_by_step(self.first), default=0) > steps_of(self.first)
        outcome = self._run(settings, Extent.TIMED if has_later_steps else Extent.WATCHED)
        variant = self._variant(settings, outcome)
        if not variant.reason and (difference := self._proven_difference(outcome)):
            variant.conclusion, variant.numerics = Conclusion.CHANGED, "changed"
            variant.reason = f"{capital(difference)}."
        self._tell(variant)
        return variant

    def check_fit(self, variant: Variant) -> None:
        self._say(f"Trying {self._side_of(variant.settings)} on the longest samples")
        outcome = self._run(variant.settings, Extent.END, longest_samples=True)
        if failure := _failure(outcome):
            own = self._run(self.reference.settings, Extent.END, longest_samples=True)
            if not _failure(own) or outcome.status is Status.OUT_OF_MEMORY:
                variant.conclusion, variant.reason = (
                    Conclusion.WORSE,
                    f"on the longest samples, {failure}",
                )
            else:
                variant.notes.append(f"The longest samples were not checked, as {_failure(own)}.")
        else:
            seen = [variant.total_memory, _value(outcome, "total_memory")]
            # On a CPU, `evaluation_memory` is resident memory, which cannot be set against tensor
            # bytes.
            if self._project.run.device.gpu:
                seen.append(_value(outcome, "evaluation_memory"))
            variant.longest_memory = max(filter(None, seen), default=None)
            variant.notes += _notes_on_fit(outcome)
        if not variant.reason and variant.exceeds(self._memory_limit):
            variant.conclusion = Conclusion.WORSE
            variant.reason = (
                f"on the longest samples it needs {human(variant.longest_memory or 0, 'bytes')}, "
                f"which is within {MARGIN:.0%} of the limit or beyond it"
            )
        if variant.reason:
            self._tell(variant)

    def confirm(self, variant: Variant, only_numerics: bool = False) -> None:
        cost = "time" if self._goal == "time" else "total_memory"
        sides = [self._side_of(each.settings) for each in (self.reference, variant)]
        metrics = {NUMERICS} if only_numerics else {NUMERICS, cost}
        self._standby.close()
        found = compare(self._project, sides[0], sides[1], self._selection, self._limits, metrics)
        self._standby.expected_variants = self._runs_ahead
        rows, (case,) = {row.metric: row for row in found.changes}, found.cases
        if (learning := rows.get(NUMERICS)) and learning.numerics:
            variant.numerics, variant.module = learning.numerics.level, learning.numerics.module
        is_broken = any(row.verdict is Verdict.BROKEN for row in found.changes)
        if is_broken or not (learning and learning.verdict is Verdict.SAME):
            variant.reason = case.reason
        if variant.reason or not only_numerics:
            variant.conclusion = case.conclusion
        if (time := rows.get("time")) and time.ratio and time.interval and not variant.reason:
            variant.time, variant.speedup = time.new, 1 / time.ratio
            variant.interval = [1 / end for end in reversed(time.interval)]
            if time.verdict is Verdict.IMPROVED:
                self.reference.time = time.old

    def _run(self, settings: Settings, extent: Extent, **plan: Any) -> Outcome:
        # On a CPU, only the profiler can measure the tensors' memory.
        traced = 0 if self._project.run.device.gpu else steps_of(self.first)
        target, (entry,) = self._project.target_of(self._side_of(settings)), self._selection.entries
        return rerun_script([target], entry, extent=extent, choices=[plan | {"traced": traced}])[0]

    def _variant(self, settings: Settings, outcome: Outcome) -> Variant:
        if outcome.status is not Status.OK:
            conclusion = Conclusion.CHANGED if outcome.status is Status.WRONG else Conclusion.WORSE
            return Variant(settings, conclusion=conclusion, reason=_failure(outcome))
        variant = Variant(settings, total_memory=_value(outcome, "total_memory"))
        variant.step_memory = _value(outcome, "peak_memory") or 0
        # Steps are compared by their number, as a step's time depends on the length of its data.
        old, new = map(_seconds_by_step, (self.first, outcome))
        if common := old.keys() & new.keys():
            variant.speedup = sum(old[step] for step in common) / sum(new[step] for step in common)
            variant.time = self.first.metrics["time"].value / variant.speedup
        before, after = map(_seconds_to_start, (self.first, outcome))
        noise = METRICS["startup_time"]
        if after - before > max(noise.least, (noise.threshold or 0) * before):
            variant.later_start = after - before
        return variant

    def _proven_difference(self, outcome: Outcome) -> str | None:
        """Name a difference in training that one run proves, such as another schedule."""
        runs = Runs([self.first, outcome])
        old, new = (len(samples_in(course, 0, "digests")) for course in runs.ranks[0])
        if old and new and old != new:
            return f"a step has {new} samples in place of {old}"
        return next((each.clause for each in runs.settings if each.effect is Effect.ALWAYS), None)

    def _tell(self, variant: Variant) -> None:
        figures = {"s": variant.time, "bytes": variant.total_memory}
        told = ", ".join(human(value, unit) for unit, value in figures.items() if value)
        self._say(f"{self._side_of(variant.settings)}: {variant.reason or told}")


def _failure(outcome: Outcome) -> str | None:
    if outcome.status is not Status.OK:
        return f"it is {outcome.status}: {outcome.reason}"
    return f"it fails: {outcome.unreached}" if outcome.exception else None


def _notes_on_fit(outcome: Outcome) -> list[str]:
    steps = (outcome.observation or {})["ranks"][0]
    noted = [step["resolved"]["longest"] for step in steps if "longest" in step["resolved"]]
    if not noted:
        return ["The longest samples were not checked, as no DataLoader picks them from a dataset."]
    read, samples = noted[-1]["read"], noted[-1]["samples"]
    if read < samples:
        return [f"The longest samples are of the first {read:,} of {samples:,}."]
    return []


def _value(outcome: Outcome, metric: str) -> float | None:
    return outcome.metrics[metric].value if metric in outcome.metrics else None


def _seconds_by_step(outcome: Outcome) -> dict[int, float]:
    time = outcome.metrics.get("time")
    return dict(zip(time.details["steps"], time.samples, strict=True)) if time else {}


def _seconds_to_start(outcome: Outcome) -> float:
    return sum(_value(outcome, name) or 0 for name in ("startup_time", "first_call_time"))
