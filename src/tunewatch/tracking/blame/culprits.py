"""Profile both sides of a cause, and name the operators or the allocations that changed."""

from typing import NamedTuple

from tunewatch.analysis.allocations import changed_allocations
from tunewatch.analysis.operators import changed_operators
from tunewatch.core.cause import AllocationChange, OperatorChange
from tunewatch.core.change import Change, Verdict
from tunewatch.core.metric import OF_COMPILER, OF_SCRIPTS, VARYING
from tunewatch.core.profile import Profile
from tunewatch.core.record import Outcome
from tunewatch.runners.project import Project
from tunewatch.runners.script.measuring import profile_script
from tunewatch.runners.target import Target
from tunewatch.stacks.sides import Side
from tunewatch.suite.selection import Entry


class Culprits(NamedTuple):
    """What changed within a step. If nothing can be named, `why_none` may say why."""

    operators: list[OperatorChange]
    why_none: str | None
    allocations: list[AllocationChange]


def find_culprits(
    project: Project, entry: Entry, good: Side, bad: Side, change: Change
) -> Culprits:
    is_in_a_warm_call = change.metric not in ("first_call_time", *OF_SCRIPTS, *OF_COMPILER)
    if change.verdict in (Verdict.BROKEN, Verdict.CHANGED) or entry.method or not is_in_a_warm_call:
        return Culprits([], None, [])
    profiles, of_memory = [], change.unit == "bytes"
    for side, role in ((good, "old"), (bad, "new")):
        outcome, profile = _profile(project.target_of(side, role), entry, of_memory)
        if profile is None:
            why = f"The {role} side has no profile ({outcome.status}: {outcome.reason})."
            return Culprits([], why, [])
        profiles.append(profile)
    old, new = profiles
    operators = changed_operators(old, new, change)
    allocations = changed_allocations(old.allocations, new.allocations, change)
    if operators or allocations:
        return Culprits(operators, None, allocations)
    if change.metric in VARYING:
        return Culprits([], "No tensor accounts for it: it is memory that torch does not see.", [])
    return Culprits([], "No operator changed: it is in code that torch does not see.", [])


def _profile(target: Target, entry: Entry, of_memory: bool) -> tuple[Outcome, Profile | None]:
    if entry.is_script:
        return profile_script(target, entry, "allocations" if of_memory else "operators")
    return target.profile(entry, None, with_allocations=of_memory)
