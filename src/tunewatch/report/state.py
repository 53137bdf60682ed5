"""Derive the current state once, for the terminal, the pages, their CSV and the feed."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from tunewatch.analysis.spans import overlap
from tunewatch.core.case import Case, Value
from tunewatch.core.change import Verdict
from tunewatch.core.conclusion import Conclusion
from tunewatch.core.machine import Machine
from tunewatch.core.settings import DEFAULT_TRACK, Settings
from tunewatch.core.stack import SUPPORTING
from tunewatch.report.confirmed import ConfirmedChange, confirmed_change, title_of
from tunewatch.report.sentences import answer_in_words
from tunewatch.report.site.summary import Summary
from tunewatch.report.site.suspicions import UnconfirmedStep
from tunewatch.tracking.current.advice import Answer, Standing
from tunewatch.tracking.current.answers import Answers, Sightings
from tunewatch.tracking.current.comparisons import StoredConclusion, case_id
from tunewatch.tracking.current.evidence import Evidence, without_driver
from tunewatch.tracking.current.holds import is_package
from tunewatch.tracking.current.verdicts import Verdicts, with_changes

_MOST_SUSPICIONS = 500


class Package(Struct):
    """The answer on one package, from one machine. `change` is the id of the one behind it."""

    name: str
    machine: str
    installed: str | None
    newest: str | None
    answer: Answer
    reason: str
    when: str | None
    change: str | None


class OwnScript(Struct):
    """One of the user's scripts, with the conclusion of its last comparison if it has had one.

    `case` is the id of its case, and `change` that of the change which the comparison found.
    """

    benchmark: str
    params: dict[str, Value]
    machine: str
    case: str
    sides: str | None = None
    conclusion: Conclusion | None = None
    reason: str | None = None
    when: str | None = None
    change: str | None = None


class Suspicion(NamedTuple):
    case: Summary
    step: UnconfirmedStep


@dataclass
class State:
    """All that is known today, from the cases' summaries and the journal's evidence."""

    cases: Sequence[Summary]
    evidence: Evidence
    settings: Settings

    @functools.cached_property
    def answers(self) -> Answers:
        return Answers(self.evidence, self.settings, _sightings(self.cases))

    @functools.cached_property
    def machines(self) -> list[tuple[Machine, float | None]]:
        """Each machine with the time of its last run, newest first."""
        last: dict[Machine, float | None] = {
            entry.machine: None
            for entries in (self.evidence.comparisons, self.evidence.nights)
            for entry in entries.values()
        }
        for case in sorted(self.cases, key=lambda each: each.last_run):
            last[case.machine] = case.last_run
        return sorted(last.items(), key=lambda item: (-(item[1] or 0), item[0].id))

    @functools.cached_property
    def packages(self) -> list[Package]:
        """One answer for each package."""
        return [self._package(*each) for each in self.answers.leading]

    @functools.cached_property
    def packages_by_machine(self) -> dict[str, list[Package]]:
        order = {package.name: number for number, package in enumerate(self.packages)}
        found = {}
        for machine, _ in self.machines:
            own = self.answers.by_machine[without_driver(machine)]
            found[machine.id] = sorted(
                (self._package(without_driver(machine), each) for each in own),
                key=lambda each: ([*Answer].index(each.answer), order[each.name]),
            )
        return found

    @functools.cached_property
    def changes(self) -> list[ConfirmedChange]:
        """The confirmed changes, newest first."""
        cases = {case.id: case for case in self.cases}
        found = [
            confirmed_change(each, self.answers.machines[each.machine].every, cases)
            for each in with_changes(self.answers.verdicts)
        ]
        return sorted(found, key=lambda each: each.comparison.started, reverse=True)

    @functools.cached_property
    def scripts(self) -> list[OwnScript]:
        found = {
            case.id: OwnScript(case.benchmark, case.params, case.machine.id, case.id)
            for case in self.cases
            if "startup_time" in case.units
        }
        compared = [
            (comparison, verdicts)
            for verdicts in self.answers.verdicts
            for comparison in verdicts.comparisons
            if comparison.scripts
        ]
        for comparison, verdicts in sorted(compared, key=lambda each: each[0].started):
            for script in comparison.scripts:
                case = case_id(comparison.machine, script.benchmark, script.params)
                own = OwnScript(script.benchmark, script.params, comparison.machine.id, case)
                own.sides, own.when = title_of(comparison), comparison.started
                own.conclusion, own.reason, own.change = self._on_script(script, verdicts)
                found[case] = own
        return sorted(found.values(), key=lambda each: each.when or "", reverse=True)

    @functools.cached_property
    def suspicions(self) -> list[Suspicion]:
        """The steps that no comparison has settled, largest first, and each only once."""
        known = defaultdict(list)
        for verdicts in self.answers.verdicts:
            for row in (each for each in verdicts.rows if each.verdict is Verdict.REGRESSED):
                known[row.case].append(verdicts.latest.moves)
        steps = [Suspicion(case, step) for case in self.cases for step in case.suspicions]
        steps.sort(key=lambda e: -abs(e.step.new - e.step.old) / (abs(e.step.old) or 1e-300))
        found = []
        for suspicion in steps:
            spans = known[suspicion.case.id]
            if not any(overlap(span, suspicion.step.moves) for span in spans):
                spans.append(suspicion.step.moves)
                found.append(suspicion)
        return found[:_MOST_SUSPICIONS]

    def _on_script(
        self, stored: StoredConclusion, verdicts: Verdicts
    ) -> tuple[Conclusion, str, str | None]:
        """Conclude on a script. A change stands though a later comparison left it open."""
        case = Case(stored.benchmark, stored.params)
        for found in verdicts.conclusions:
            if found.case == case and found.conclusion is not Conclusion.UNKNOWN:
                return found.conclusion, found.reason, self._page_of(verdicts)
        return stored.conclusion, stored.reason, None

    def _package(self, machine: Machine, standing: Standing) -> Package:
        advice = standing.advice
        with_driver = next(each for each, _ in self.machines if without_driver(each) == machine)
        return Package(
            advice.target,
            with_driver.id,
            advice.installed if is_package(advice.target) else advice.version,
            advice.newest or advice.candidate or advice.version,
            standing.answer,
            answer_in_words(standing),
            standing.when,
            self._page_of(standing.change) if standing.change else None,
        )

    def _page_of(self, verdicts: Verdicts) -> str | None:
        """Return the id of the change's page. One that only confirmed a cause is on that one's."""
        if any(change.id == verdicts.id for change in self.changes):
            return verdicts.id
        sides = [(each.old.side, each.new.side) for each in verdicts.comparisons]
        explaining = (
            change.id
            for change in self.changes
            for cause in change.comparison.causes
            if (cause.get("old_side"), cause.get("new_side")) in sides
        )
        return next(explaining, None)


def _sightings(cases: Sequence[Summary]) -> dict[Machine, Sightings]:
    found: dict[Machine, Sightings] = defaultdict(Sightings)
    for sighting, name, machine in sorted(_each_sighting(cases), key=operator.itemgetter(0)):
        is_unpinned, started, version = sighting
        # Beside another package's pin, it may have been moved along, so anything else outranks it.
        when = datetime.fromtimestamp(started, UTC).isoformat() if is_unpinned else ""
        found[machine].installed[name] = when, version
        if name not in SUPPORTING or name in DEFAULT_TRACK:
            found[machine].releases.setdefault(name, set())
    for case in cases:
        releases = found[without_driver(case.machine)].releases
        for name, row in case.releases.items():
            releases.setdefault(name, set()).update(cell.version for cell in row)
    return dict(found)


def _each_sighting(
    cases: Sequence[Summary],
) -> Iterator[tuple[tuple[bool, float, str], str, Machine]]:
    for case in cases:
        for name, sighting in case.installed.items():
            yield sighting, name, without_driver(case.machine)
