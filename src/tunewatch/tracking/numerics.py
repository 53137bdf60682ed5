"""Find out whether a `Step` computes the same on two sides."""

from collections.abc import Sequence
from dataclasses import replace

from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.core.change import Change, Numerics, Verdict
from tunewatch.core.errors import count_of
from tunewatch.core.footprint import Survey
from tunewatch.core.metric import NUMERICS
from tunewatch.core.record import Outcome
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry


def numerics_of_step(
    targets: Sequence[Target], entry: Entry, surveys: Sequence[Survey] | None = None
) -> Change | None:
    """Judge a case's outputs and figures, or return None if it has neither."""
    if surveys and (identical := identical_numerics(entry, surveys)):
        return identical
    found = _judge_call(targets, entry, after=0)
    if surveys and _has_new_nan(surveys) and not (found and found.verdict is Verdict.CHANGED):
        calls = max(survey.calls for survey in surveys)
        late = _judge_call(targets, entry, calls)
        if late and late.verdict is Verdict.CHANGED:
            return replace(late, reason=f"{late.reason} That is after {count_of(calls, 'call')}.")
    return found


def identical_numerics(entry: Entry, surveys: Sequence[Survey]) -> Change | None:
    """Return the verdict if the surveys are enough for one."""
    old, new = surveys
    if old.results and old.results == new.results and not _has_new_nan(surveys):
        return Change(entry.case, NUMERICS, Verdict.SAME, numerics=Numerics("identical"))
    return None


def _has_new_nan(surveys: Sequence[Survey]) -> bool:
    return bool({*surveys[1].not_numbers} - {*surveys[0].not_numbers})


def _judge_call(targets: Sequence[Target], entry: Entry, after: int) -> Change | None:
    def observe(nudge: float) -> list[Outcome]:
        return [target.observe(entry, nudge, after) for target in targets]

    return judge_numerics(entry.case, observe(0), observe)
