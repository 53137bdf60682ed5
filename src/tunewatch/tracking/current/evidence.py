"""Read the journal's comparisons, nights and acceptances."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.machine import Machine
from tunewatch.core.settings import Settings
from tunewatch.history import History, Journal
from tunewatch.tracking.current.comparisons import StoredComparison, reduced
from tunewatch.tracking.nightly.night import Advice, CandidateResult

Entry = TypeVar("Entry")
logger = logging.getLogger(__name__)


def without_driver(machine: Machine) -> Machine:
    """Return what a machine's decisions are kept under. They outlast a change of driver."""
    return replace(machine, driver=None)


class StoredNight(Struct):
    """A stored night. Its fields are those of `Night`."""

    written: str
    machine: Machine
    accepted: dict[str, str]
    advice: list[Advice]
    trials: dict[str, dict[str, CandidateResult]] = field(default_factory=dict)
    releases: dict[str, list[str]] = field(default_factory=dict)
    compared: list[str] = field(default_factory=list)


class Acceptance(Struct):
    written: str
    accepted: dict[str, str]


class Evidence(Struct):
    """The journal's entries by file, oldest first. A night's file begins with its job's folder.

    `judged_by` names the thresholds with which the comparisons were reduced.
    """

    judged_by: str = ""
    comparisons: dict[str, StoredComparison] = field(default_factory=dict)
    nights: dict[str, StoredNight] = field(default_factory=dict)
    acceptances: dict[str, Acceptance] = field(default_factory=dict)

    def last_nights(self) -> list[StoredNight]:
        """Return the last night of each machine and choice of cases, oldest first."""
        last = {}
        for file, night in sorted(self.nights.items(), key=lambda item: item[1].written):
            choice = file.partition("/")[0].rpartition("-")[2]
            last[without_driver(night.machine), choice] = night
        return sorted(last.values(), key=lambda night: night.written)


def read_evidence(history: History, settings: Settings, known: Evidence) -> Evidence:
    """Read the journal. The entries that are `known` are not read again."""
    thresholds = Thresholds.checked(settings.thresholds)
    judged_by = repr(sorted(thresholds.chosen.items()))
    usable = known.comparisons if known.judged_by == judged_by else {}
    comparisons: dict[str, StoredComparison] = {}
    for name in ("comparisons", "causes"):
        comparisons |= _read(Journal(history, name), usable, lambda e: reduced(e, thresholds))
    nights: dict[str, StoredNight] = {}
    for job in sorted(Journal(history, "nights").folder.glob("*/")):
        journal = Journal(history, "nights", job.name)
        nights |= _read(journal, known.nights, lambda entry: msgspec.convert(entry, StoredNight))
    acceptances = _read(
        Journal(history, "acceptances"),
        known.acceptances,
        lambda entry: msgspec.convert(entry, Acceptance),
    )
    by_age = sorted(comparisons.items(), key=lambda item: item[0].partition("/")[2])
    return Evidence(judged_by, dict(by_age), nights, acceptances)


def _read(
    journal: Journal, known: Mapping[str, Entry], convert: Callable[[dict[str, Any]], Entry]
) -> dict[str, Entry]:
    found = {}
    for path in journal.files():
        key = f"{journal.folder.name}/{path.name}"
        try:
            found[key] = known.get(key) or convert(journal.read(path))
        except ValueError as error:
            logger.warning("skipping %s: %s", path, error)
    return found
