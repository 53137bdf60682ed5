"""Judge a case that is only checked from its new side alone, as long as that side passes.

No move within a check's tolerance is a change, so the old side could add nothing to a pass.
"""

from tunewatch.core.change import Change, Verdict
from tunewatch.core.status import Status
from tunewatch.runners.counting import Count
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Metrics
from tunewatch.tracking.ledger import Judged

PASSES = "it passes its check on the new side, so the old side was not run"


def needs_only_new(entry: Entry, metrics: Metrics) -> bool:
    return entry.is_unasked and entry.only_checked and metrics is None


def judge_pass(entry: Entry, new: Count) -> Judged | None:
    """Return the verdict, or None if the new side did not pass, or has more than an `error`."""
    outcome = new.outcome
    if outcome.status is not Status.OK or outcome.metrics.keys() != {"error"}:
        return None
    error = outcome.metrics["error"]
    row = Change(entry.case, "error", Verdict.SAME, error.unit, new=error.value, reason=PASSES)
    return Judged([row], new.survey.packages, [{}, outcome.versions])
