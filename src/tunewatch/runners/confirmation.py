"""Check a change in wall time by measuring both sides again, in turns and in fresh processes.

Samples from one process agree with each other far better than with those of the next, so a test
on two processes' samples finds changes in identical code.
"""

import math
from collections.abc import Callable, Mapping

from tunewatch.core.case import Case

Times = Mapping[Case, float]
Side = Callable[[list[Case]], Times]


def changed(old: Times, new: Times, factor: float) -> dict[Case, bool]:
    """The cases that moved by more than `factor`, and for each whether it got slower."""
    return {
        case: new[case] > old[case]
        for case in old
        if case in new and max(old[case], new[case]) > factor * min(old[case], new[case])
    }


def confirm(
    suspects: dict[Case, bool], old: Side, new: Side, factor: float, rounds: int
) -> set[Case]:
    """The suspects that move the same way in every round, by at least half of the factor."""
    for number in range(rounds):
        if not suspects:
            break
        cases = list(suspects)
        # Neither side always goes first.
        if number % 2:
            after, before = new(cases), old(cases)
        else:
            before, after = old(cases), new(cases)
        again = changed(before, after, math.sqrt(factor))
        suspects = {case: slower for case, slower in suspects.items() if again.get(case) == slower}
    return set(suspects)
