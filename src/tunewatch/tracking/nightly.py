"""Try what is new against the last accepted stack, and decide on it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from packaging.version import Version

from tunewatch.analysis.counts import is_timed
from tunewatch.core.change import Change, Verdict
from tunewatch.core.errors import UsageError
from tunewatch.core.stack import canonical_name, installed_version
from tunewatch.runners.asv_plugin.project import Project, Selection
from tunewatch.stacks.releases import list_releases
from tunewatch.stacks.sides import Side, package_name, parse_side, pinned_commit, pinning
from tunewatch.stacks.sources import Unreachable
from tunewatch.tracking.compare import Findings, Limits, compare
from tunewatch.tracking.night import PROJECT, Advice, Decision, Night, Trial

# When the newest release is held, the ones before it are tried, up to this many in all.
_MOST_CANDIDATES = 3


class _NothingCompared(Exception):
    pass


@dataclass
class Watch:
    """Works through one night. `waived` has the versions and commits that the user has accepted."""

    project: Project
    selection: Selection
    limits: Limits
    night: Night
    waived: set[tuple[str, str]]
    findings: list[Findings] = field(default_factory=list)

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
        if not before:
            self.project.measure_side(self._accepted(), self.selection, "old")
        for target, check in checks.items():
            try:
                self.night.advice.append(check())
            except (Unreachable, _NothingCompared) as error:
                accepted = self.night.accepted.get(target)
                self.night.advice.append(
                    Advice(target, Decision.UNKNOWN, accepted, reason=str(error))
                )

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

    def _accepted(self) -> Side:
        side = Side(commit=self.night.accepted.get(PROJECT))
        for name, version in self.night.accepted.items():
            if name != PROJECT:
                side = pinning(name, version).over(side)
        return side

    def _waive(self, target: str, version: str) -> None:
        """What was held for the accepted change may pass against the new baseline."""
        self.night.accepted[target] = version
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
        yanked = [
            each
            for each in dict.fromkeys(in_play)
            if Version(each) in releases and releases[Version(each)].yanked
        ]
        note = f"{' and '.join(yanked)} has been yanked" if yanked else None
        if installed and (accepted[name] in yanked or Version(accepted[name]) not in releases):
            accepted[name] = installed
        waived = {Version(version) for target, version in self.waived if target == name}
        usable = [each for each in waived & releases.keys() if not releases[each].yanked]
        if newer := [each for each in usable if each > Version(accepted[name])]:
            self._waive(name, str(max(newer)))
            note = f"you accepted {accepted[name]}"
        offered = [
            each for each in releases if releases[each].offered and each > Version(accepted[name])
        ]
        candidates = {str(each): pinning(name, each) for each in offered[::-1][:_MOST_CANDIDATES]}
        return self._decide(name, candidates, installed, note)

    def _check_branch(self, target: str, entry: str) -> Advice:
        """A warning of what is coming. A branch never joins the accepted stack."""
        side = parse_side(entry)
        (pin,) = side.pins.values()
        commit = pinned_commit(pin)
        trial, announced = self._try(target, commit, side)
        self.night.trials[target] = {commit: trial}
        if trial.faults:
            return Advice(
                target,
                Decision.HOLD,
                self.night.accepted.get(pin.name),
                commit,
                trial.summary,
                announced,
            )
        return Advice(target, Decision.CURRENT, commit, reason=trial.summary)

    def _decide(
        self, target: str, candidates: dict[str, Side], in_use: str | None, note: str | None
    ) -> Advice:
        """Accept the first candidate that passes. They come newest first."""
        accepted, held = self.night.accepted, {}
        announced = False
        for name, side in candidates.items():
            trial, is_news = self._try(target, name, side)
            announced |= is_news
            if not trial.faults:
                accepted[target], note = name, "; ".join(filter(None, [note, trial.summary]))
                break
            held[name] = trial
        self.night.trials[target] = held
        if held:
            newest = next(iter(held))
            reason = "; ".join(filter(None, [held[newest].summary, note]))
            return Advice(target, Decision.HOLD, accepted[target], newest, reason, announced)
        ahead = (
            target != PROJECT and in_use is not None and Version(accepted[target]) > Version(in_use)
        )
        return Advice(
            target, Decision.UPGRADE if ahead else Decision.CURRENT, accepted[target], reason=note
        )

    def _try(self, target: str, name: str, side: Side) -> tuple[Trial, bool]:
        """The candidate's trial, an earlier night's if that still holds, and whether it is news."""
        earlier, stack = self.night.trials.setdefault(target, {}), self._accepted()
        if name in earlier and earlier[name].depends_on in (None, str(stack)):
            return earlier[name], False
        findings = compare(self.project, stack, side.over(stack), self.selection, self.limits)
        self.findings.append(findings)
        if findings.old.problem or not (findings.compared_anything or findings.new.problem):
            raise _NothingCompared(findings.old.problem or f"no case could be compared on {name}")
        trial = _trial_of(findings)
        if findings.new.problem or any(each.verdict is Verdict.BROKEN for each in findings.changes):
            trial = replace(trial, depends_on=str(stack))
        known = {fault for each in earlier.values() for fault in each.faults}
        return trial, not known.issuperset(trial.faults)


def _trial_of(findings: Findings) -> Trial:
    alarms = [each for each in findings.changes if each.verdict.alarming]
    faults = {
        f"{each.case}: {each.metric if each.verdict is Verdict.REGRESSED else 'status'}"
        for each in alarms
    }
    if findings.new.problem:
        return Trial(sorted({*faults, "installation"}), findings.new.problem)
    if alarms:
        worst = max(
            alarms,
            key=lambda each: (each.verdict is Verdict.BROKEN, each.ratio is None, each.ratio or 0),
        )
        others = len({each.case for each in alarms}) - 1
        return Trial(sorted(faults), _fault(worst) + f" (and {others} more)" * bool(others))
    cases = len({each.case for each in findings.changes if each.interval})
    timed = [each for each in findings.changes if is_timed(each.metric, each.unit)]
    unsure = sum(each.verdict is Verdict.INCONCLUSIVE for each in timed)
    summary = f"nothing regressed in {cases} case{'s' * (cases != 1)}"
    return Trial(
        [], summary + f", but {unsure} of {len(timed)} times were inconclusive" * bool(unsure)
    )


def _fault(change: Change) -> str:
    if change.verdict is Verdict.BROKEN:
        return f"{change.case} is {change.reason}"
    size = f"by {change.ratio - 1:.0%}" if change.ratio else "from zero"
    return f"{change.metric} of {change.case} grows {size}"
