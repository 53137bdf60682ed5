"""List the holds that stand: those of nights and comparisons, less what was accepted or fixed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tunewatch.analysis.spans import is_later, version_order
from tunewatch.core.machine import Machine
from tunewatch.tracking.current.comparisons import RowKey, case_key
from tunewatch.tracking.current.evidence import Evidence, StoredNight, without_driver
from tunewatch.tracking.current.fixes import Upgrade, find_fix, suspects
from tunewatch.tracking.current.verdicts import Verdicts
from tunewatch.tracking.nightly.candidates import NOT_INSTALLED, why_held
from tunewatch.tracking.nightly.night import PROJECT, CandidateResult


@dataclass(frozen=True)
class Hold:
    """A `version` that is not to be taken, so that its target stays `at` an earlier one.

    `night` is the one that holds it, if any does. `change` has the verdicts behind it.
    """

    target: str
    version: str
    at: str | None
    reason: str
    when: str
    night: StoredNight | None = None
    change: Verdicts | None = None


def is_package(target: str) -> bool:
    """Say whether a night's target is a package, and not the project, a branch or the driver."""
    return " " not in target and "@" not in target


def is_refuted(
    target: str, version: str, result: CandidateResult, since: str, every: Sequence[Verdicts]
) -> bool:
    """Say whether a comparison after `since` has looked for all of a trial's faults in vain."""
    about = [each for each in every if _candidate(each, target) == version]
    later = [each for each in about if each.comparisons[-1].started > since]

    def is_gone(fault: str) -> bool:
        if fault == NOT_INSTALLED:
            return any(each.comparisons[-1].compared for each in later)
        key = _row_key(fault)
        stands = any(key in each.moved and each.moved[key].verdict.alarming for each in about)
        return not stands and any(each.is_harmless(key) for each in later)

    return bool(result.faults) and all(map(is_gone, result.faults))


@dataclass
class MachineHolds:
    """The holds of one machine. `every` has all the verdicts that were reached on it."""

    machine: Machine
    evidence: Evidence
    every: Sequence[Verdicts]
    installed: Mapping[str, str]

    @functools.cached_property
    def nights(self) -> list[StoredNight]:
        last = self.evidence.last_nights()
        return [night for night in last if without_driver(night.machine) == self.machine]

    @functools.cached_property
    def by_nights(self) -> set[str]:
        """The dates of the comparisons on which a night has decided, by its own options."""
        return {date for night in self.evidence.nights.values() for date in night.compared}

    @functools.cached_property
    def holds(self) -> list[Hold]:
        """The holds, with those of the nights first."""
        found = [hold for night in reversed(self.nights) for hold in self._of_night(night)]
        for change, upgrade in self._regressions:
            if self._is_ahead(upgrade) and not self._fix(change, upgrade, self._base(upgrade)):
                found.append(self._of_comparison(change, upgrade))
        return [*map(self._from_accepted, found)]

    def inherited(self, package: str) -> tuple[Verdicts, Upgrade, str | None] | None:
        """Return the last regression that is installed and not accepted, with any later fix."""
        for change, upgrade in reversed(self._regressions):
            if upgrade.target == package and not self._is_ahead(upgrade):
                fix = self._fix(change, upgrade)
                if not fix or is_later(fix, self.installed[package]):
                    return change, upgrade, fix
        return None

    def accepted(self, package: str) -> str | None:
        """Return the newest version that the user has accepted."""
        entries = self.evidence.acceptances.values()
        versions = (each.accepted[package] for each in entries if package in each.accepted)
        return max(versions, key=version_order, default=None)

    @functools.cached_property
    def _regressions(self) -> list[tuple[Verdicts, Upgrade]]:
        """The packages' regressions that no night has decided on, and that are not accepted."""
        found = [
            (change, upgrade)
            for change in self.every
            if any(row.found not in self.by_nights for row in change.holding)
            for upgrade in suspects(change, self.every)
            if is_package(upgrade.target) and not self._is_accepted(upgrade.target, upgrade.bad)
        ]
        return sorted(found, key=lambda each: version_order(each[1].bad))

    def _from_accepted(self, hold: Hold) -> Hold:
        """Move a hold up to the version that the user has accepted since."""
        accepted = self.accepted(hold.target) if is_package(hold.target) else None
        return (
            replace(hold, at=accepted) if accepted and is_later(accepted, hold.at or "0") else hold
        )

    def _of_night(self, night: StoredNight) -> Iterator[Hold]:
        for advice in night.advice:
            target = advice.target
            for version, result in night.trials.get(target, {}).items():
                if result.faults and not self._is_lifted(target, version, result, night):
                    change = self._behind(target, version)
                    yield Hold(
                        target,
                        version,
                        advice.version,
                        result.summary,
                        night.written,
                        night,
                        change,
                    )

    def _is_lifted(
        self, target: str, version: str, result: CandidateResult, night: StoredNight
    ) -> bool:
        if is_refuted(target, version, result, night.written, self.every):
            return True
        if not is_package(target):
            entries = self.evidence.acceptances.values()
            return any(target in e.accepted and e.written > night.written for e in entries)
        if self._is_accepted(target, version):
            return True
        if not (change := self._behind(target, version)):
            return False
        upgrade = Upgrade(target, change.asked_moves[target][0], version)
        newer = [each for each in self.every if each.comparisons[-1].started > night.written]
        held = [change.moved[key] for key in map(_row_key, result.faults) if key in change.moved]
        return bool(find_fix(held, upgrade, newer, self.accepted(target)))

    def _behind(self, target: str, version: str) -> Verdicts | None:
        about = (each for each in self.every if _candidate(each, target) == version)
        alarming = [each for each in about if any(row.verdict.alarming for row in each.rows)]
        return max(alarming, key=lambda each: each.latest.started, default=None)

    def _of_comparison(self, change: Verdicts, upgrade: Upgrade) -> Hold:
        name, at = upgrade.target, upgrade.good
        if installed := self.installed.get(name):
            passed = [each.accepted[name] for each in self.nights if name in each.accepted]
            trusted = min(
                upgrade.good, max([installed, *passed], key=version_order), key=version_order
            )
            at = max(installed, trusted, key=version_order)
        # The comparison that has confirmed a cause has that cause's own figures.
        moves = {name: (upgrade.good, upgrade.bad)}
        own = next((e for e in self.every if e.asked_moves == moves and e.holding), change)
        reason = why_held([row.as_change() for row in own.holding], own.conclusions)
        others = [each for each in suspects(change, self.every) if each.target != name]
        if others and not change.causes:
            reason += f", beside {' and '.join(f'{e.target} {e.bad}' for e in others)}"
        return Hold(name, upgrade.bad, at, reason, change.latest.started, change=change)

    def _fix(self, change: Verdicts, upgrade: Upgrade, base: str | None = None) -> str | None:
        fix = find_fix(change.holding, upgrade, self.every, base)
        return fix.version if fix else None

    def _base(self, upgrade: Upgrade) -> str | None:
        known = [self.installed.get(upgrade.target), self.accepted(upgrade.target)]
        return max(filter(None, known), key=version_order, default=None)

    def _is_ahead(self, upgrade: Upgrade) -> bool:
        installed = self.installed.get(upgrade.target)
        return not installed or is_later(upgrade.bad, installed)

    def _is_accepted(self, package: str, version: str) -> bool:
        accepted = self.accepted(package)
        return bool(accepted) and not is_later(version, str(accepted))


def _row_key(fault: str) -> RowKey:
    case, _, metric = fault.rpartition(": ")
    return case_key(case), metric


def _candidate(verdicts: Verdicts, target: str) -> str | None:
    """Return the release or commit of a night's target that these verdicts are on."""
    if not (ends := verdicts.asked_moves.get(target.partition("@")[0])):
        return None
    if target == PROJECT:
        return verdicts.comparisons[0].new.source.commit
    named = dict(part.partition("==")[::2] for part in verdicts.comparisons[0].new.side.split(","))
    return named.get(target) or ends[1]
