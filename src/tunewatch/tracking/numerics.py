"""Find out whether a `Step` computes the same on two sides."""

from collections.abc import Sequence

from tunewatch.analysis.numerics.verdict import judge_numerics
from tunewatch.core.change import Change
from tunewatch.core.record import Outcome
from tunewatch.runners.target import Target
from tunewatch.suite.selection import Entry


def numerics_of_step(targets: Sequence[Target], entry: Entry) -> Change | None:
    """Judge a case's outputs and figures, or return None if it has neither."""

    def observe(nudge: float) -> list[Outcome]:
        return [target.observe(entry, nudge) for target in targets]

    return judge_numerics(entry.case, observe(0), observe)
