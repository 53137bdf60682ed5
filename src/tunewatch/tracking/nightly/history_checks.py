"""Give the steps in the history that have not been undone a comparison of their own."""

from tunewatch.core.change import Verdict
from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.runners.project import Project
from tunewatch.suite.selection import Selection
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.candidates import candidate_result
from tunewatch.tracking.nightly.night import CandidateResult, Check, Night
from tunewatch.tracking.nightly.suspicions import find_suspicions
from tunewatch.tracking.nightly.trials import Trials

# The other steps wait for the next night.
_MOST_CHECKS = 3


def check_history(
    project: Project, selection: Selection, limits: Limits, trials: Trials, night: Night
) -> None:
    """Add a check to the `night` for each step that a comparison settles."""
    for step in find_suspicions(project, selection, limits, night.settled)[:_MOST_CHECKS]:
        try:
            findings = trials.compare(step.old, step.new, selection.only(step.cases))
        except Unreachable:
            continue
        except UsageError as error:
            result = CandidateResult([], f"it cannot be repeated: {error}")
        else:
            trials.findings.append(findings)
            result = candidate_result(findings, limits)
            if not any(change.verdict is Verdict.REGRESSED for change in findings.changes):
                if findings.stopped:
                    return
                result = CandidateResult([], "it did not repeat")
            if result.faults:
                trials.raise_alarm("the history", step.old, step.new, findings)
        night.settled.append(step.span)
        night.checks.append(
            Check(str(step.old), str(step.new), bool(result.faults), result.summary)
        )
