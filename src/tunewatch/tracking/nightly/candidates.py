"""Say what a comparison means for a candidate release or commit."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from tunewatch.analysis.conclusions import (
    describe_doubt,
    doubts,
    is_bounded,
    rows_by_case,
    rows_that_hold,
    worst_loss,
)
from tunewatch.analysis.counts import is_timed
from tunewatch.core.change import Basis, Change, Verdict
from tunewatch.core.conclusion import CaseConclusion, Conclusion
from tunewatch.core.errors import count_of
from tunewatch.core.stack import import_names
from tunewatch.core.units import relative
from tunewatch.tracking.findings import Findings, Limits
from tunewatch.tracking.nightly.night import PROJECT, CandidateResult, Span, fault_key

RUN_AGAIN = "run `tunewatch nightly` again, which goes on from here"
_ON_QUIET_MACHINE = 'run `tunewatch nightly` again on a quiet machine, or with a larger "max_pairs"'
USE_PINS = 'name that file in the "requirements" setting'
TO_ACCEPT = "run `tunewatch accept commit=HEAD`"
# This is the fault of a candidate that cannot be installed.
NOT_INSTALLED = "installation"
_ON_GPU = "run `tunewatch nightly` on a GPU"
_NEWLY_IN_DOUBT = (Basis.NOT_REPEATED, Basis.LEFT_BEHIND)


def candidate_result(findings: Findings, limits: Limits) -> CandidateResult:
    """Judge a candidate by what is worse or changed, and then by what is still in doubt."""
    holding = holding_rows(findings, limits)
    faults = sorted({_fault_key(row) for row in holding})
    if findings.new.problem:
        return CandidateResult([*faults, NOT_INSTALLED], findings.new.problem)
    if holding:
        # With the rest of its verdicts, a case that is worse may prove to be a trade-off.
        to_run = RUN_AGAIN if findings.stopped else None
        return CandidateResult(faults, why_held(holding, findings.cases), to_run=to_run)
    if findings.stopped:
        judged = sum(case.conclusion is not Conclusion.UNKNOWN for case in findings.cases)
        summary = (
            f"{findings.stopped} with {judged} of {count_of(len(findings.cases), 'case')} judged"
        )
        return CandidateResult([], summary, to_run=RUN_AGAIN)
    if findings.unchecked_pins:
        return CandidateResult([], str(findings.pin_note), to_run=f"{USE_PINS}, or {TO_ACCEPT}")
    if in_doubt := [*_doubts(findings, limits)]:
        first = in_doubt[0]
        summary = f"in {first.case}, {describe_doubt(first)}{_and_more(in_doubt)}"
        return CandidateResult([], summary, to_run=_how_to_settle(first))
    return CandidateResult([], "; ".join(_grounds(findings, limits)))


def holding_rows(findings: Findings, limits: Limits) -> list[Change]:
    return rows_that_hold(findings.changes, findings.cases, limits.fail_on)


def cases_executing(findings: Findings, packages: Collection[str]) -> list[CaseConclusion]:
    """List the cases that were compared and that execute any of these packages."""
    modules = {name for each in packages for name in import_names(each)}
    compared = {row.case for row in findings.changes if row.is_evidence}
    return [each for each in findings.cases if each.case in compared and modules & {*each.packages}]


def span_of(findings: Findings) -> Span:
    """Return what moved between the sides, with every alarm that the comparison has examined."""
    old, new = (
        {PROJECT: side.source.commit or "", **side.versions}
        for side in (findings.old, findings.new)
    )
    alarms = {_fault_key(row) for row in findings.changes if row.verdict.alarming}
    return Span.between(old, new, sorted(alarms))


def _fault_key(row: Change) -> str:
    is_status = row.verdict is Verdict.BROKEN and not row.hand_written
    return fault_key(row.case, "status" if is_status else row.metric)


def why_held(holding: list[Change], cases: Iterable[CaseConclusion]) -> str:
    worst = max(
        holding,
        key=lambda each: (each.verdict is Verdict.BROKEN, each.ratio is None, each.ratio or 0),
    )
    found = next(each for each in cases if each.case == worst.case)
    if found.small_price is False:
        return (
            f"{worst.case} gains {found.reason}, a price for you to decide on{_and_more(holding)}"
        )
    return _fault(worst) + _and_more(holding)


def _fault(change: Change) -> str:
    if change.verdict is Verdict.BROKEN:
        return f"{change.case} is {change.reason}"
    if change.numerics:
        sentence = str(change.reason)
        return f"the numerics of {change.case} change ({sentence[0].lower()}{sentence[1:-1]})"
    size = f"by {abs(change.ratio - 1):.0%}" if change.ratio is not None else "from zero"
    verb = "grows" if (change.new or 0) > (change.old or 0) else "falls"
    return f"{change.metric} of {change.case} {verb} {size}"


def _and_more(rows: list[Change]) -> str:
    others = len({row.case for row in rows}) - 1
    return f" (and {others} more)" if others else ""


def _doubts(findings: Findings, limits: Limits) -> Iterator[Change]:
    """Yield the open rows that count. A case that runs on neither side decides nothing."""
    for rows in rows_by_case(findings.changes).values():
        if any(row.is_evidence or row.basis in _NEWLY_IN_DOUBT for row in rows):
            yield from doubts(rows, limits.small_price, limits.fail_on)


def _how_to_settle(row: Change) -> str:
    if row.verdict is Verdict.REGRESSED:
        return _ON_GPU
    return _ON_QUIET_MACHINE if row.pairs else "run `tunewatch nightly` again"


def _grounds(findings: Findings, limits: Limits) -> Iterator[str]:
    """Say what an upgrade rests on. Gains come first."""
    mended = [row for row in findings.changes if row.basis is Basis.NOW_WORKS]
    for conclusion in (Conclusion.TRADE_OFF, Conclusion.BETTER):
        if own := [each for each in findings.cases if each.conclusion is conclusion]:
            price = ", a small price" if own[0].small_price else ""
            more = f" (and {len(own) - 1} more)" if own[1:] else ""
            is_mended = any(row.case == own[0].case for row in mended)
            yield f"{own[0].case}{':' if is_mended else ' gains'} {own[0].reason}{price}{more}"
    compared = {row.case for row in findings.changes if row.is_evidence}
    alarms = {row.metric for row in findings.changes if row.verdict.alarming}
    nothing = "nothing else that counts" if alarms else "nothing"
    times = [row for row in findings.changes if is_timed(row.metric, row.unit)]
    ways = Counter({row.case: bool(row.pairs) for row in times if row.is_evidence}.values())
    parts = {
        "timed": ways[True],
        "untouched": ways[False],
        "only counted": len(compared) - ways.total(),
    }
    how = ", ".join(f"{count} {name}" for name, count in parts.items() if count)
    yield f"{nothing} regressed in {count_of(len(compared), 'case')}: {how}"
    if findings.pin_note:
        yield findings.pin_note
    if bounded := [row for row in times if is_bounded(row, limits.small_price)]:
        worst = relative(max(map(worst_loss, bounded)))
        yield f"{len(bounded)} of {len(times)} times are inconclusive, and at worst {worst}"
