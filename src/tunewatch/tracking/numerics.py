"""Find out whether a `Step` computes the same on two sides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.core.change import Change, Numerics, Verdict
from tunewatch.core.errors import count_of
from tunewatch.core.footprint import Survey
from tunewatch.core.metric import NUMERICS
from tunewatch.core.record import Outcome
from tunewatch.runners.lanes import Lane, run_in_lanes
from tunewatch.suite.selection import Entry

# This gives both sides' outcomes for a nudge, in the call that comes after so many.
Observe = Callable[[float, int], list[Outcome]]


class _NotYetObserved(Exception):
    """A verdict needs one more observation. The arguments are those of `Observe`."""


def numerics_of_steps(
    lanes: Sequence[Lane], surveys: Mapping[Entry, Sequence[Survey]]
) -> Iterator[tuple[Entry, Change | None]]:
    """Judge each case's outputs and figures. A case that has neither gives None.

    Each verdict is tried on the observations so far, and all that are missing are made at once.
    """
    observed: dict[Entry, list[list[Outcome]]] = {entry: [] for entry in surveys}
    missing: dict[Entry, tuple[float, int]] = {}
    while observed:
        missing.clear()
        for entry in list(observed):
            try:
                found = _judge_step(entry, surveys[entry], _replaying(observed[entry]))
            except _NotYetObserved as wanted:
                missing[entry] = wanted.args
            else:
                del observed[entry]
                yield entry, found
        for entry, sides in run_in_lanes(
            lanes, [*missing], lambda target, entry: target.start_observing(entry, *missing[entry])
        ):
            observed[entry].append([done.outcome for done in sides])


def identical_numerics(entry: Entry, surveys: Sequence[Survey]) -> Change | None:
    """Return the verdict if the surveys are enough for one."""
    old, new = surveys
    if old.results and old.results == new.results and not _has_new_nan(surveys):
        return Change(entry.case, NUMERICS, Verdict.SAME, numerics=Numerics("identical"))
    return None


def _has_new_nan(surveys: Sequence[Survey]) -> bool:
    return bool({*surveys[1].not_numbers} - {*surveys[0].not_numbers})


def _replaying(observations: Sequence[list[Outcome]]) -> Observe:
    left = list(observations)

    def observe(nudge: float, after: int) -> list[Outcome]:
        if not left:
            raise _NotYetObserved(nudge, after)
        return left.pop(0)

    return observe


def _judge_step(entry: Entry, surveys: Sequence[Survey], observe: Observe) -> Change | None:
    def judge_call(after: int) -> Change | None:
        return judge_numerics(entry.case, observe(0, after), lambda nudge: observe(nudge, after))

    found = judge_call(after=0)
    if surveys and _has_new_nan(surveys) and not (found and found.verdict is Verdict.CHANGED):
        late = judge_call(calls := max(survey.calls for survey in surveys))
        if late and late.verdict is Verdict.CHANGED:
            return replace(late, reason=f"{late.reason} That is after {count_of(calls, 'call')}.")
    return found
