"""Look past starting values that differ only in their random draw, as they would hide a fault."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tunewatch.analysis.numerics.course import SAME_START, Course, courses_of, distance, new_names
from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.core.change import Change, Verdict
from tunewatch.core.launch import Draws
from tunewatch.core.observation import NORM, SUM
from tunewatch.core.record import Outcome

# The sizes of two draws of n values differ by less than this many times 1/sqrt(n).
_SAMPLING_ERRORS = 6
_DRAWN_TYPES = ("float64", "float32", "bfloat16", "float16")


def with_equal_starts(
    change: Change, first: Sequence[Outcome], rerun: Callable[[float, Draws], Sequence[Outcome]]
) -> Change:
    """Give both sides the same draw, and add to the reason what they learn from it."""
    if not (change.numerics and change.numerics.what == "start"):
        return change
    old, new = (courses_of(outcome.observation or {})[0] for outcome in first)
    if not (draws := _common_draws(old, new)):
        return change
    aligned = judge_numerics(change.case, rerun(0, draws), lambda nudge: rerun(nudge, draws))
    if not (aligned and aligned.numerics and aligned.numerics.level):
        return change
    finding = "From equal starting values they learn the same."
    if aligned.verdict is Verdict.CHANGED:
        finding = f"From equal starting values they still differ. {aligned.reason}"
    start = str(change.reason).partition(" Then ")[0]
    keys = ("level", "step", "what", "parameters")
    evidence = {"from_equal_starts": {key: vars(aligned.numerics)[key] for key in keys}}
    numerics = replace(change.numerics, evidence=change.numerics.evidence | evidence)
    return replace(change, reason=f"{start} {finding}", numerics=numerics)


def _common_draws(old: Course, new: Course) -> Draws:
    """Describe one draw for each parameter that differs, or none if any differs in another way."""
    draws: Draws = {}
    names = new_names(old, new)
    for seed, new_name in enumerate(name for name in new.start if names.get(name) in old.start):
        old_name = names[new_name]
        before, after = old.start[old_name], new.start[new_name]
        if distance(before, after) < SAME_START:
            continue
        size, dtype = old.tensors[old_name].size, old.tensors[old_name].dtype
        slack = _SAMPLING_ERRORS / math.sqrt(size) + SAME_START
        if dtype not in _DRAWN_TYPES or not math.isclose(before[NORM], after[NORM], rel_tol=slack):
            return {}
        mean = float(before[SUM] / size)
        deviation = math.sqrt(max(0, before[NORM] ** 2 / size - mean**2))
        draws[old_name] = draws[new_name] = seed, mean, deviation
    return draws
