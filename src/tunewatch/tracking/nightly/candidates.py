"""Say what a comparison means for a candidate release or commit."""

from tunewatch.analysis.counts import is_timed
from tunewatch.core.change import Change, Verdict
from tunewatch.core.errors import count_of
from tunewatch.tracking.findings import Findings
from tunewatch.tracking.nightly.night import PROJECT, CandidateResult, Span, fault_key


def candidate_result(findings: Findings) -> CandidateResult:
    alarms = [each for each in findings.changes if each.verdict.alarming]
    faults = {
        fault_key(each.case, "status" if each.verdict is Verdict.BROKEN else each.metric)
        for each in alarms
    }
    if findings.new.problem:
        return CandidateResult(sorted({*faults, "installation"}), findings.new.problem)
    if alarms:
        worst = max(
            alarms,
            key=lambda each: (each.verdict is Verdict.BROKEN, each.ratio is None, each.ratio or 0),
        )
        others = len({each.case for each in alarms}) - 1
        more = f" (and {others} more)" if others else ""
        return CandidateResult(sorted(faults), _fault(worst) + more)
    cases = len({each.case for each in findings.changes if each.is_evidence})
    timed = [each for each in findings.changes if is_timed(each.metric, each.unit)]
    unsure = sum(each.verdict is Verdict.INCONCLUSIVE for each in timed)
    summary = f"nothing regressed in {count_of(cases, 'case')}"
    if unsure:
        summary += f", but {unsure} of {len(timed)} times were inconclusive"
    if unknown := [each for each in findings.changes if each.numerics and not each.numerics.level]:
        summary += f", and the numerics of {count_of(len(unknown), 'case')} could not be judged"
    return CandidateResult([], summary)


def span_of(findings: Findings) -> Span:
    old, new = (
        {PROJECT: side.source.commit or "", **side.versions}
        for side in (findings.old, findings.new)
    )
    return Span.between(old, new, candidate_result(findings).faults)


def _fault(change: Change) -> str:
    if change.verdict is Verdict.BROKEN:
        return f"{change.case} is {change.reason}"
    if change.numerics:
        sentence = str(change.reason)
        return f"the numerics of {change.case} change ({sentence[0].lower()}{sentence[1:-1]})"
    size = f"by {abs(change.ratio - 1):.0%}" if change.ratio is not None else "from zero"
    verb = "grows" if (change.new or 0) > (change.old or 0) else "falls"
    return f"{change.metric} of {change.case} {verb} {size}"
