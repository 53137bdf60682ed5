"""Give one answer for each package on one machine."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from tunewatch.analysis.spans import is_later, version_order
from tunewatch.core.conclusion import Conclusion
from tunewatch.core.errors import count_of
from tunewatch.core.stack import import_names
from tunewatch.stacks.pins import is_valid
from tunewatch.tracking.current.comparisons import StoredComparison
from tunewatch.tracking.current.evidence import StoredNight
from tunewatch.tracking.current.holds import Hold, MachineHolds, is_package
from tunewatch.tracking.current.verdicts import Verdicts
from tunewatch.tracking.nightly.candidates import why_held
from tunewatch.tracking.nightly.night import Advice, Decision

_TO_TRACK = 'add it to the "track" setting, and tunewatch nightly tries its releases'


class Answer(StrEnum):
    """The answers, in the order in which they are shown."""

    HOLD = "hold"
    REGRESSED = "regressed"
    UPGRADE = "upgrade"
    NOT_MEASURED = "not measured"
    UP_TO_DATE = "up to date"
    NOT_TRACKED = "not tracked"


_ANSWERS = {
    Decision.HOLD: Answer.HOLD,
    Decision.UPGRADE: Answer.UPGRADE,
    Decision.UNKNOWN: Answer.NOT_MEASURED,
    Decision.CURRENT: Answer.UP_TO_DATE,
}


@dataclass(frozen=True)
class Standing:
    """Where a target stands. `when` dates the evidence, and `change` is the one that matters most.

    `remark` adds to the advice. If the advice has no reason of its own, it is the whole answer.
    """

    answer: Answer
    advice: Advice
    when: str | None = None
    change: Verdicts | None = None
    remark: str | None = None


def standings(
    machine: MachineHolds, measured: Mapping[str, Collection[str]], tracked: Collection[str]
) -> Iterator[Standing]:
    """Answer for every target of the nights and comparisons, and for the `measured` releases."""
    advised = {
        advice.target: (advice, night)
        for night in machine.nights
        for advice in night.advice
        if advice.version or advice.newest
    }
    releases = {name: {*versions} for name, versions in measured.items()}
    for verdicts in machine.every:
        for name, ends in verdicts.asked_moves.items():
            if is_package(name):
                releases.setdefault(name, set()).update(filter(is_valid, ends))
    for target in dict.fromkeys([*advised, *(hold.target for hold in machine.holds), *releases]):
        own = _Target(machine, target, releases.get(target, set()), *advised.get(target, ()))
        yield own.standing(target in tracked or target in advised)


@dataclass
class _Target:
    """One package, or the project, with the advice of the last `night` that looked at it."""

    machine: MachineHolds
    name: str
    releases: set[str]
    advice: Advice | None = None
    night: StoredNight | None = None

    def standing(self, is_tracked: bool) -> Standing:
        if holds := [hold for hold in self.machine.holds if hold.target == self.name]:
            found = self._held(holds)
        elif is_package(self.name):
            found = self._with_inherited(self._unheld() or self._unjudged(is_tracked))
        else:
            found = self._of_night() or self._lifted()
        if not is_package(self.name):
            return found
        return replace(
            found, advice=replace(found.advice, installed=self._installed, newest=self._newest)
        )

    @property
    def _installed(self) -> str | None:
        return self.machine.installed.get(self.name)

    @property
    def _newest(self) -> str | None:
        known = [*self.releases, self._installed, self.advice.newest if self.advice else None]
        return max(filter(None, known), key=version_order, default=None)

    def _held(self, holds: list[Hold]) -> Standing:
        """Lead with the hold that keeps the target furthest back, and of those with the newest."""
        hold = holds[0]
        if is_package(self.name):
            lowest = min((each.at or "0" for each in holds), key=version_order)
            alike = [each for each in holds if (each.at or "0") == lowest]
            hold = max(alike, key=lambda e: (e.night is self.night, version_order(e.version)))
        own = self.advice
        is_same = own and (own.version, own.candidate) == (hold.at, hold.version)
        if own and is_same and own.decision is Decision.HOLD and hold.night is self.night:
            return Standing(Answer.HOLD, own, hold.when, hold.change)
        advice = Advice(self.name, Decision.HOLD, hold.at, hold.version, hold.reason)
        remark = None
        if own and own.decision is Decision.UNKNOWN:
            remark = _undecided(own)
        elif is_package(self.name) and is_later(newest := str(self._newest), hold.version):
            remark = f"nothing shows that {newest} mends it"
        return Standing(Answer.HOLD, advice, hold.when, hold.change, remark)

    def _of_night(self) -> Standing | None:
        """Return the night's own advice, unless that is a hold which has been lifted since."""
        if not (self.advice and self.night) or self.advice.decision is Decision.HOLD:
            return None
        return Standing(_ANSWERS[self.advice.decision], self.advice, self.night.written)

    def _lifted(self) -> Standing:
        candidate = self.advice.candidate if self.advice else None
        advice = Advice(self.name, Decision.CURRENT, candidate, reason="its hold has been lifted")
        return Standing(Answer.UP_TO_DATE, advice, self.night.written if self.night else None)

    def _unheld(self) -> Standing | None:
        """Choose between the night, the comparisons and the acceptances."""
        found = self._of_night()
        if found and self._is_overtaken(found.advice):
            found = None
        for other in filter(None, (self._compared(), self._accepted())):
            if not found or self._outdoes(other, found):
                found = other
        own = self.advice
        is_outage = own and own.decision is Decision.UNKNOWN and not own.candidate
        if found and own and is_outage and found.advice is not own:
            return replace(found, remark=_undecided(own))
        return found

    def _is_offered(self, version: str, when: str) -> bool:
        """Say whether a release may be advised. A night since `when` may have found it yanked."""
        night, has_listed = self.night, self.advice and self.advice.newest
        if not (night and has_listed) or night.written < when or self.name not in night.releases:
            return True
        offered = {each.partition("+")[0] for each in night.releases[self.name]}
        return version.partition("+")[0] in offered

    def _is_overtaken(self, advice: Advice) -> bool:
        """Say whether the user has installed another version since, and the advice is moot."""
        if not (advice.installed and self._installed) or advice.installed == self._installed:
            return False
        offered = advice.candidate or advice.version or "0"
        return advice.decision is Decision.CURRENT or not is_later(offered, self._installed)

    def _outdoes(self, other: Standing, found: Standing) -> bool:
        """Say whether a comparison or an acceptance leads. A night's doubt needs a reason to go."""
        version, known = (e.advice.candidate or e.advice.version or "0" for e in (other, found))
        if is_later(version, known):
            return True
        if is_later(known, version) or found.answer is not Answer.NOT_MEASURED:
            return False
        trial = self.night and self.night.trials.get(self.name, {}).get(known)
        was_unused = bool(trial and trial.depends_on)
        return other.answer is Answer.UPGRADE and (was_unused or other.when is None)

    def _accepted(self) -> Standing | None:
        version = self.machine.accepted(self.name)
        if not (version and self._installed and is_later(version, self._installed)):
            return None
        entries = self.machine.evidence.acceptances.values()
        when = max(each.written for each in entries if each.accepted.get(self.name) == version)
        if not self._is_offered(version, when):
            return None
        advice = Advice(self.name, Decision.UPGRADE, version, reason=f"you accepted {version}")
        return Standing(Answer.UPGRADE, advice)

    def _compared(self) -> Standing | None:
        """Judge the newest release that has been compared with the installed one, by hand."""
        direct = [
            (ends[1], comparison, verdicts)
            for verdicts in self.machine.every
            if verdicts.asked_moves.keys() == {self.name}
            and (ends := verdicts.asked_moves[self.name])[0] == self._installed
            and is_valid(ends[1])
            and is_later(ends[1], ends[0])
            for comparison in verdicts.comparisons
            if comparison.started not in self.machine.by_nights
            and (comparison.compared or comparison.new.problem)
            and self._is_offered(ends[1], comparison.started)
        ]
        if not direct:
            return None
        version, comparison, verdicts = max(
            reversed(direct),
            key=lambda each: (version_order(each[0]), not each[1].only_metric, each[1].compared),
        )
        if verdicts.holding:
            # Its loss has been accepted, or a later release has fixed it.
            return None
        if comparison.new.problem:
            advice = Advice(
                self.name, Decision.HOLD, self._installed, version, comparison.new.problem
            )
        elif doubt := _doubt(comparison, self.name):
            to_run = (
                f"run tunewatch compare installed {self.name}=={version} on cases that settle it"
            )
            advice = Advice(
                self.name, Decision.UNKNOWN, self._installed, version, doubt, to_run=to_run
            )
        else:
            advice = Advice(self.name, Decision.UPGRADE, version, reason=_grounds(verdicts))
        change = verdicts if verdicts.rows else None
        return Standing(_ANSWERS[advice.decision], advice, comparison.started, change)

    def _unjudged(self, is_tracked: bool) -> Standing:
        name, newest = self.name, self._newest
        if newest and newest != self._installed:
            answer, decision = Answer.NOT_MEASURED, Decision.UNKNOWN
            remark = f"no verdict yet: run tunewatch compare installed {name}=={newest}"
        elif self.releases or self.night:
            answer, decision = Answer.UP_TO_DATE, Decision.CURRENT
            remark = "it is the newest release that has been measured"
        elif is_tracked:
            answer, decision = Answer.NOT_MEASURED, Decision.UNKNOWN
            remark = "no other release has been tried: run tunewatch nightly"
        else:
            answer, decision, remark = Answer.NOT_TRACKED, Decision.UNKNOWN, _TO_TRACK
        return Standing(answer, Advice(name, decision), remark=remark)

    def _with_inherited(self, found: Standing) -> Standing:
        if not (inherited := self.machine.inherited(self.name)):
            return found
        change, upgrade, fix = inherited
        loss = why_held([row.as_change() for row in change.holding], change.conclusions)
        parts = [f"since {upgrade.bad}, {loss}", fix and f"it is fixed in {fix}", found.remark]
        remark = "; ".join(filter(None, parts))
        if found.answer in (Answer.UPGRADE, Answer.HOLD):
            return replace(found, remark=remark)
        return Standing(Answer.REGRESSED, found.advice, change.latest.started, change, remark)


def _undecided(advice: Advice) -> str:
    return f"the last night decided nothing, as {advice.reason}"


def _doubt(comparison: StoredComparison, package: str) -> str | None:
    """Say why a comparison that holds nothing is still no ground for an upgrade."""
    if comparison.only_metric:
        return f"only {comparison.only_metric} was compared"
    if comparison.cases is None or comparison.stopped:
        return comparison.stopped
    if import_names(package).isdisjoint(comparison.packages):
        return f"no measured case executes {package}"
    return next((f"in {each.benchmark}, {each.reason}" for each in comparison.cases), None)


def _grounds(verdicts: Verdicts) -> str:
    cases = count_of(verdicts.latest.compared, "case")
    trades = (each for each in verdicts.conclusions if each.conclusion is Conclusion.TRADE_OFF)
    if trade := next(trades, None):
        return f"{trade.case} gains {trade.reason}, a small price; none of {cases} is worse"
    nothing = "nothing that counts" if any(r.verdict.alarming for r in verdicts.rows) else "nothing"
    return f"{nothing} regressed in {cases}"
