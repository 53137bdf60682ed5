"""Try what is new against the last accepted stack, and decide on it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from packaging.version import Version

from tunewatch.core.change import NOT_REPEATED, Verdict
from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.stack import canonical_name, installed_version
from tunewatch.runners.project import Project
from tunewatch.stacks.releases import list_releases
from tunewatch.stacks.sides import (
    Side,
    package_name,
    parse_side,
    pinned_commit,
    pinned_version,
    pinning,
)
from tunewatch.suite.selection import Selection
from tunewatch.tracking.blame.inquiry import Alarm
from tunewatch.tracking.executor import Executor
from tunewatch.tracking.findings import Findings, Limits
from tunewatch.tracking.nightly.candidates import candidate_result, span_of
from tunewatch.tracking.nightly.night import (
    PROJECT,
    Advice,
    CandidateResult,
    Check,
    Decision,
    Night,
)
from tunewatch.tracking.nightly.suspicions import find_suspicions

# When the newest release is held, the ones before it are tried, up to this many in all.
_MOST_CANDIDATES = 3
# The other steps in the history wait for the next night.
_MOST_CHECKS = 3


class _NothingCompared(Exception):
    pass


@dataclass
class Watch:
    """The work of one night. `waived` has the versions and commits that the user has accepted.

    `alarms` are those of the `findings` that are news, each with its two sides.
    """

    executor: Executor
    selection: Selection
    limits: Limits
    night: Night
    waived: set[tuple[str, str]]
    findings: list[Findings] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)

    def run(self) -> None:
        before, checks = self.night.accepted, self._checks()
        starts = {
            name: self.project.head() if name == PROJECT else installed_version(name)
            for name in checks
            if "@" not in name
        }
        self.night.accepted = {
            name: version for name, start in starts.items() if (version := before.get(name, start))
        }
        self._pin_baseline()
        if not before:
            self.executor.measure_sides([_side_of(self.night.accepted)], self.selection)
        for target, check in checks.items():
            try:
                advice = check()
            except (Unreachable, _NothingCompared) as error:
                version = self.night.accepted.get(target)
                advice = Advice(target, Decision.UNKNOWN, version, reason=str(error))
            self.night.advice.append(advice)
        self._check_history()

    @property
    def project(self) -> Project:
        return self.executor.project

    def _compare(
        self, old: Side, new: Side, selection: Selection, metrics: set[str] | None = None
    ) -> Findings:
        """Compare two sides. If a job was lost and no fault was found, nothing may pass."""
        lost = len(self.executor.lost)
        findings = self.executor.compare(old, new, selection, self.limits, metrics)
        if self.executor.lost[lost:] and not candidate_result(findings).faults:
            raise Unreachable(self.executor.lost[-1])
        return findings

    def _pin_baseline(self) -> None:
        night, setting = self.night, self.project.settings.baseline
        if setting != night.pinned:
            side = self.project.settled(parse_side(setting or "installed"))
            if any(pin.url for pin in side.pins.values()):
                raise UsageError('asv.conf.json: "baseline" takes releases and commit=REV only')
            night.baseline = {name: pinned_version(pin) for name, pin in side.pins.items()}
            night.baseline |= {PROJECT: side.commit} if side.commit else {}
            night.pinned = setting
        night.baseline = night.accepted | night.baseline

    def _check_history(self) -> None:
        thresholds, settled = self.limits.thresholds, self.night.settled
        found = find_suspicions(self.project, self.selection, thresholds, settled)
        for each in found[:_MOST_CHECKS]:
            selection = self.selection.only(each.cases)
            try:
                findings = self._compare(each.old, each.new, selection, each.metrics)
            except Unreachable:
                continue
            except UsageError as error:
                result = CandidateResult([], f"it cannot be repeated: {error}")
            else:
                self.findings.append(findings)
                result = CandidateResult([], NOT_REPEATED)
                if any(change.verdict is Verdict.REGRESSED for change in findings.changes):
                    result = candidate_result(findings)
                    self.alarms.append((each.old, each.new, findings))
            settled.append(each.span)
            check = Check(str(each.old), str(each.new), bool(result.faults), result.summary)
            self.night.checks.append(check)

    def _checks(self) -> dict[str, Callable[[], Advice]]:
        checks: dict[str, Callable[[], Advice]] = {}
        if head := self.project.head():
            checks[PROJECT] = functools.partial(self._check_project, head)
        for entry in self.project.settings.track:
            written, _, address = entry.partition("@")
            name = package_name(written)
            if address:
                target = f"{name}@{urlsplit(address).path.partition('@')[2] or 'HEAD'}"
                checks[target] = functools.partial(self._check_branch, target, entry)
            elif name != canonical_name(self.project.name):
                checks[name] = functools.partial(self._check_package, name)
        return checks

    def _waive(self, target: str, version: str) -> None:
        """Accept a version for the user. What was held may pass now, so it is tried again."""
        self.night.accepted[target] = version
        self.night.baseline = dict(self.night.accepted)
        tried = self.night.trials.items()
        self.night.trials = {name: each for name, each in tried if name.partition("@")[0] != target}

    def _check_project(self, head: str) -> Advice:
        accepted, note = self.night.accepted, None
        try:
            self.project.commit_of(accepted[PROJECT])
        except UsageError:
            note = (
                f"the accepted commit {accepted[PROJECT][:8]} is gone, so this one takes its place"
            )
            accepted[PROJECT] = head
        waived = [commit for target, commit in self.waived if target == PROJECT]
        if commit := self.project.newest_of(waived, after=accepted[PROJECT]):
            self._waive(PROJECT, commit)
        candidates = {} if accepted[PROJECT] == head else {head: Side(commit=head)}
        return self._decide(PROJECT, candidates, in_use=accepted[PROJECT], note=note)

    def _check_package(self, name: str) -> Advice:
        accepted, installed = self.night.accepted, installed_version(name)
        if name not in accepted:
            return Advice(
                name, Decision.CURRENT, reason="it is not installed, so it is not tracked"
            )
        releases = {release.version: release for release in list_releases(name)}
        in_play = [accepted[name], *self.night.trials.get(name, {})]
        withdrawn = {version for version, release in releases.items() if release.yanked}
        yanked = [version for version in dict.fromkeys(in_play) if Version(version) in withdrawn]
        note = f"{' and '.join(yanked)} has been yanked" if yanked else None
        if installed and (accepted[name] in yanked or Version(accepted[name]) not in releases):
            accepted[name] = installed
        waived = {Version(version) for target, version in self.waived if target == name}
        usable = (waived & releases.keys()) - withdrawn
        if newer := [each for each in usable if each > Version(accepted[name])]:
            self._waive(name, str(max(newer)))
            note = f"you accepted {accepted[name]}"
        offered = [
            each for each in releases if releases[each].offered and each > Version(accepted[name])
        ]
        candidates = {str(each): pinning(name, each) for each in offered[::-1][:_MOST_CANDIDATES]}
        newest = next(iter(candidates), accepted[name])
        advice = self._decide(name, candidates, installed, note)
        return replace(advice, installed=installed, newest=newest)

    def _check_branch(self, target: str, entry: str) -> Advice:
        """Try a branch, as a warning of what is coming. It never joins the accepted stack."""
        side = parse_side(entry)
        (pin,) = side.pins.values()
        commit = pinned_commit(pin)
        result, announced = self._try(target, commit, side)
        self.night.trials[target] = {commit: result}
        if result.faults:
            held_at = self.night.accepted.get(pin.name)
            return Advice(target, Decision.HOLD, held_at, commit, result.summary, announced)
        return Advice(target, Decision.CURRENT, commit, reason=result.summary)

    def _decide(
        self, target: str, candidates: dict[str, Side], in_use: str | None, note: str | None
    ) -> Advice:
        """Accept the first candidate that passes. They come newest first."""
        accepted, held = self.night.accepted, {}
        announced = False
        for name, side in candidates.items():
            result, is_news = self._try(target, name, side)
            announced |= is_news
            if not result.faults:
                accepted[target], note = name, "; ".join(filter(None, [note, result.summary]))
                break
            held[name] = result
        self.night.trials[target] = held
        if held:
            newest = next(iter(held))
            reason = "; ".join(filter(None, [held[newest].summary, note]))
            return Advice(target, Decision.HOLD, accepted[target], newest, reason, announced)
        version = accepted[target]
        ahead = target != PROJECT and in_use and Version(version) > Version(in_use)
        return Advice(target, Decision.UPGRADE if ahead else Decision.CURRENT, version, reason=note)

    def _try(self, target: str, name: str, side: Side) -> tuple[CandidateResult, bool]:
        """Return the candidate's result, which may be an earlier night's, and if it is news."""
        earlier, stack = self.night.trials.setdefault(target, {}), _side_of(self.night.accepted)
        if name in earlier and earlier[name].depends_on in (None, str(stack)):
            return earlier[name], False
        old, new = stack, side.over(stack)
        findings = self._compare(old, new, self.selection)
        self.findings.append(findings)
        if findings.old.problem or not (findings.compared_anything or findings.new.problem):
            raise _NothingCompared(findings.old.problem or f"no case could be compared on {name}")
        result = candidate_result(findings)
        if findings.new.problem or any(each.verdict is Verdict.BROKEN for each in findings.changes):
            result = replace(result, depends_on=str(stack))
        if not result.faults and (crept := self._creep(new)):
            old, findings, result = _side_of(self.night.baseline), crept, candidate_result(crept)
            result = replace(result, summary=f"{result.summary} since the baseline, {old}")
        known = {fault for each in earlier.values() for fault in each.faults}
        is_news = not known.issuperset(result.faults)
        if is_news:
            self.alarms.append((old, new, findings))
        if result.faults:
            self.night.settled.append(span_of(findings))
        return result, is_news

    def _creep(self, candidate: Side) -> Findings | None:
        """Compare with the baseline, to find small changes that add up to a regression."""
        night = self.night
        if night.baseline == night.accepted:
            return None
        try:
            old = _side_of(night.baseline)
            findings = self._compare(old, candidate, self.selection)
            if findings.old.problem:
                raise UsageError(findings.old.problem)
        except Unreachable:
            raise
        except UsageError as error:
            self.project.run.progress.say(f"The accepted stack replaces the baseline: {error}")
            night.baseline = dict(night.accepted)
            return None
        # A case that was broken on the accepted stack as well is known, and is no creep.
        kept = [each for each in findings.changes if each.verdict is not Verdict.BROKEN]
        if not any(each.verdict.alarming for each in kept):
            return None
        self.findings.append(replace(findings, changes=kept))
        return self.findings[-1]


def _side_of(stack: dict[str, str]) -> Side:
    side = Side(commit=stack.get(PROJECT))
    for name, version in stack.items():
        if name != PROJECT:
            side = pinning(name, version).over(side)
    return side
