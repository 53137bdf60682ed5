"""Try a candidate against the accepted stack, or remember how it fared on an earlier night."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunewatch.core.change import Verdict
from tunewatch.core.errors import Unreachable, UsageError, count_of
from tunewatch.core.stopping import limited_to
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.sides import Side, pinning
from tunewatch.suite.selection import Selection
from tunewatch.tracking.blame.inquiry import Alarm
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Findings, Limits, Unfinished
from tunewatch.tracking.nightly.candidates import (
    candidate_result,
    cases_executing,
    holding_rows,
    span_of,
)
from tunewatch.tracking.nightly.night import PROJECT, CandidateResult, Night


class NothingCompared(Exception):
    pass


class Trials:
    """One night's comparisons. `alarms` has those that are news, by what they are about.

    Once a comparison has been stopped, `stop` is the exception that did it.
    """

    def __init__(
        self, executor: Executor, selection: Selection, limits: Limits, night: Night
    ) -> None:
        self._executor, self._selection, self._limits, self._night = (
            executor,
            selection,
            limits,
            night,
        )
        self.findings: list[Findings] = []
        self.alarms: dict[str, list[Alarm]] = defaultdict(list)
        self.stop: KeyboardInterrupt | None = None

    @contextlib.contextmanager
    def with_share_of_budget(self, parts: int) -> Iterator[None]:
        """Give a block's comparisons one of so many equal `parts` of the time that is left."""
        whole = self._limits
        deadline = min(whole.deadline, time.time() + whole.seconds_left / parts)
        self._limits = replace(whole, deadline=deadline)
        try:
            # The whole budget has an alarm already.
            with limited_to(self._limits.deadline if parts > 1 else math.inf):
                yield
        finally:
            self._limits = whole

    def compare(self, old: Side, new: Side, selection: Selection) -> Findings:
        """Compare two sides. If a job was lost and no fault was found, nothing may pass."""
        if self.stop:
            raise self.stop
        lost = len(self._executor.lost)
        try:
            findings = self._executor.compare(old, new, selection.widened(old, new), self._limits)
        except Unfinished as unfinished:
            self.stop, findings = unfinished.stop, unfinished.findings
        if self._executor.lost[lost:] and not holding_rows(findings, self._limits):
            raise Unreachable(self._executor.lost[-1])
        self._night.note_breaches(findings.changes)
        return findings

    def raise_alarm(self, target: str, old: Side, new: Side, findings: Findings) -> None:
        """Note an alarm for blame, which is to explain only the rows that hold."""
        holding = replace(findings, changes=holding_rows(findings, self._limits))
        self.alarms[target].append((old, new, holding))

    def attempt(
        self, target: str, name: str, side: Side, packages: Sequence[str], start: Side | None = None
    ) -> tuple[CandidateResult, bool]:
        """Return a candidate's result, and whether it is news. A case must execute `packages`.

        It is compared with the accepted stack, with any pins of `start` in place of that one's.
        """
        night = self._night
        earlier, stack = night.trials.setdefault(target, {}), side_of(night.accepted)
        cases = content_key(repr([*self._selection.entries, *self._selection.reserve]))
        with_cases = f"{stack} {cases}"
        if (known := earlier.get(name)) and _stands(known, (str(stack), with_cases)):
            return known, False
        old, new = (start or Side()).over(stack), side.over(stack)
        self.findings.append(findings := self.compare(old, new, self._selection))
        night.compared.append(findings.started)
        is_empty = not (findings.compared_anything or findings.new.problem or findings.stopped)
        if findings.old.problem or is_empty:
            raise NothingCompared(findings.old.problem or f"no case could be compared on {name}")
        result = candidate_result(findings, self._limits)
        if findings.new.problem or any(each.verdict is Verdict.BROKEN for each in findings.changes):
            result = replace(result, depends_on=str(stack))
        if packages and not (result.faults or findings.stopped):
            if not (executing := cases_executing(findings, packages)):
                return _unused(packages, side, with_cases), False
            if result.passed:
                verb = "executes" if len(executing) == 1 else "execute"
                summary = f"{result.summary}; {count_of(len(executing), 'case')} {verb} it"
                result = replace(result, summary=summary)
        if result.passed and (crept := self._creep(new)):
            old, findings = side_of(night.baseline), crept
            result = candidate_result(crept, self._limits)
            result = replace(result, summary=f"{result.summary} since the baseline, {old}")
        reported = {fault for each in earlier.values() for fault in each.faults}
        if is_news := not reported.issuperset(result.faults):
            self.raise_alarm(target, old, new, findings)
        if (span := span_of(findings)).faults:
            night.settled.append(span)
        return result, is_news

    def _creep(self, candidate: Side) -> Findings | None:
        """Compare with the baseline, to find small changes that add up to a regression."""
        night = self._night
        if night.baseline == night.accepted:
            return None
        try:
            findings = self.compare(side_of(night.baseline), candidate, self._selection)
            night.compared.append(findings.started)
            if findings.old.problem:
                raise UsageError(findings.old.problem)
        except Unreachable:
            raise
        except UsageError as error:
            say = self._executor.project.run.progress.say
            say(f"The accepted stack replaces the baseline: {error}")
            night.baseline = dict(night.accepted)
            return None
        # A case that was broken on the accepted stack as well is known, and is no creep.
        broken = {row.case for row in findings.changes if row.verdict is Verdict.BROKEN}
        findings = replace(
            findings,
            changes=[row for row in findings.changes if row.case not in broken],
            cases=[each for each in findings.cases if each.case not in broken],
        )
        if not (holding_rows(findings, self._limits) or findings.stopped):
            return None
        self.findings.append(findings)
        return findings


def side_of(stack: dict[str, str]) -> Side:
    side = Side(commit=stack.get(PROJECT))
    for name, version in stack.items():
        if name != PROJECT:
            side = pinning(name, version).over(side)
    return side


def _stands(result: CandidateResult, circumstances: Sequence[str]) -> bool:
    """Say whether an earlier result holds tonight. One that was in doubt is tried again."""
    return result.depends_on in circumstances if result.depends_on else not result.to_run


def _unused(packages: Sequence[str], side: Side, depends_on: str) -> CandidateResult:
    to_run = (
        f"run `tunewatch compare installed {side} -- train.py` on a script that does, add a "
        'benchmark that does, or take it out of the "track" setting'
    )
    return CandidateResult(
        [], f"no measured case executes {' or '.join(packages)}", depends_on, to_run
    )
