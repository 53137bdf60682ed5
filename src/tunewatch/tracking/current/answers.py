"""Put the answers of all machines together: one for each package, and the releases to avoid."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tunewatch.analysis.spans import is_later, version_order
from tunewatch.core.machine import Machine
from tunewatch.core.settings import Settings
from tunewatch.core.stack import canonical_name
from tunewatch.stacks.pins import is_valid
from tunewatch.tracking.current.advice import Answer, Standing, standings
from tunewatch.tracking.current.evidence import Evidence, without_driver
from tunewatch.tracking.current.holds import Hold, MachineHolds, is_package
from tunewatch.tracking.current.verdicts import Verdicts, merge_by_sides


@dataclass
class Sightings:
    """What one machine's records show of its packages.

    installed: each package's version, after the date of the last run that had no pins at all.
    """

    installed: dict[str, tuple[str, str]] = field(default_factory=dict)
    releases: dict[str, set[str]] = field(default_factory=dict)


class Exclusion(NamedTuple):
    """A release that is not to be installed. If it is not `held` itself, it is one near a hold."""

    package: str
    version: str
    reason: str
    held: bool


@dataclass
class Answers:
    """The answers that follow from the `evidence`. The keys of `sightings` have no driver."""

    evidence: Evidence
    settings: Settings
    sightings: Mapping[Machine, Sightings] = field(default_factory=dict)

    @functools.cached_property
    def verdicts(self) -> list[Verdicts]:
        return merge_by_sides(self.evidence.comparisons.values(), self.settings)

    @functools.cached_property
    def machines(self) -> dict[Machine, MachineHolds]:
        by_machine = defaultdict(list)
        for each in self.verdicts:
            by_machine[each.machine].append(each)
        of_nights = (without_driver(night.machine) for night in self.evidence.nights.values())
        return {
            machine: MachineHolds(
                machine, self.evidence, by_machine[machine], self._installed(machine)
            )
            for machine in sorted({*self.sightings, *of_nights, *by_machine}, key=str)
        }

    @functools.cached_property
    def by_machine(self) -> dict[Machine, list[Standing]]:
        tracked = {canonical_name(name) for name in self.settings.track}
        return {
            machine: [*standings(own, self.sightings.get(machine, Sightings()).releases, tracked)]
            for machine, own in self.machines.items()
        }

    @functools.cached_property
    def leading(self) -> list[tuple[Machine, Standing]]:
        """One answer for each target: a hold on any machine, or else the newest evidence."""

        def weight(found: tuple[Machine, Standing]) -> tuple[object, ...]:
            answer, advice = found[1].answer, found[1].advice
            is_tried = answer is Answer.UP_TO_DATE or advice.newest != advice.installed
            is_grave = answer is Answer.HOLD, answer is Answer.REGRESSED
            return is_grave, found[1].when or "", is_tried, -[*Answer].index(answer)

        every = [(machine, each) for machine, own in self.by_machine.items() for each in own]
        best = {found[1].advice.target: found for found in sorted(every, key=weight)}
        return sorted(
            best.values(), key=lambda e: ([*Answer].index(e[1].answer), e[1].advice.target)
        )

    @functools.cached_property
    def holds(self) -> list[Hold]:
        return [hold for own in self.machines.values() for hold in own.holds]

    @functools.cached_property
    def exclusions(self) -> list[Exclusion]:
        """The held releases, and all others that would get a package past the version it is at."""
        found: dict[tuple[str, str], Exclusion] = {}
        holds = [hold for hold in self.holds if is_package(hold.target)]
        for hold in holds:
            version = hold.version.partition("+")[0]
            held = Exclusion(hold.target, version, hold.reason, held=True)
            found.setdefault((hold.target, version), held)
        for hold in holds:
            for version in self._known_releases(hold.target):
                if is_later(version, hold.at or hold.version):
                    reason = f"it is not known to be free of the fault of {hold.version}"
                    other = Exclusion(hold.target, version, reason, held=False)
                    found.setdefault((hold.target, version), other)
        return sorted(found.values(), key=lambda each: (each.package, version_order(each.version)))

    def _known_releases(self, package: str) -> set[str]:
        nights = self.evidence.last_nights()
        listed = (version for night in nights for version in night.releases.get(package, ()))
        return {version.partition("+")[0] for version in listed if is_valid(version)}

    def _installed(self, machine: Machine) -> dict[str, str]:
        """Return the versions that a run, a night or a comparison last found installed."""
        seen = [
            (when, name, version)
            for name, (when, version) in self.sightings.get(machine, Sightings()).installed.items()
        ]
        seen += [
            (night.written, advice.target, advice.installed)
            for night in self.evidence.nights.values()
            if without_driver(night.machine) == machine
            for advice in night.advice
            if advice.installed
        ]
        seen += [
            (comparison.started, name, version)
            for comparison in self.evidence.comparisons.values()
            if without_driver(comparison.machine) == machine
            for end in comparison.ends
            if end.side == "installed"
            for name, version in end.versions.items()
        ]
        return {name: version for _, name, version in sorted(seen, key=lambda each: each[0])}
