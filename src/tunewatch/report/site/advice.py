"""Say for each package whether it may be upgraded."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from tunewatch.core.conclusion import Conclusion
from tunewatch.core.errors import count_of
from tunewatch.core.machine import Machine
from tunewatch.core.stack import import_names
from tunewatch.history import History, Journal
from tunewatch.report.sentences import effect, sentence
from tunewatch.report.site.changes import StoredComparison
from tunewatch.report.site.releases import version_order
from tunewatch.tracking.nightly.night import PROJECT, Advice, Decision

Answer = Literal["hold", "upgrade", "not measured", "up to date"]
_ANSWERS: dict[Decision, Answer] = {
    Decision.HOLD: "hold",
    Decision.UPGRADE: "upgrade",
    Decision.UNKNOWN: "not measured",
    Decision.CURRENT: "up to date",
}
logger = logging.getLogger(__name__)


class StoredNight(Struct):
    written: str
    machine: Machine
    accepted: dict[str, str]
    advice: list[Advice]


class Package(Struct):
    """The advice on one package. `change` is the id of the comparison behind a hold."""

    name: str
    machine: str
    installed: str | None
    newest: str | None
    answer: Answer
    reason: str
    when: str | None = None
    change: str | None = None


def read_nights(history: History, known: dict[str, StoredNight]) -> dict[str, StoredNight]:
    """Read the nights by job and file, oldest first. An earlier publish has read those `known`."""
    nights = {}
    for job in sorted(Journal(history, "nights").folder.glob("*/")):
        journal = Journal(history, "nights", job.name)
        for path in journal.files():
            key = f"{job.name}/{path.name}"
            try:
                nights[key] = known.get(key) or msgspec.convert(journal.read(path), StoredNight)
            except ValueError as error:
                logger.warning("skipping %s: %s", path, error)
    return nights


def accepted_pins(nights: Mapping[str, StoredNight]) -> set[frozenset[tuple[str, str]]]:
    return {
        frozenset((name, f"=={each}") for name, each in night.accepted.items() if name != PROJECT)
        for night in nights.values()
    }


def advise(
    machine: Machine,
    installed: Mapping[str, str],
    releases: Mapping[str, Sequence[str]],
    nights: Mapping[str, StoredNight],
    comparisons: Sequence[StoredComparison],
) -> Iterator[Package]:
    """Yield the last night's advice, or else derive it from comparisons of measured `releases`."""
    own = [each for each in comparisons if each.machine == machine]
    last = {key.partition("/")[0]: each for key, each in nights.items() if each.machine == machine}
    advised: dict[str, Package] = {}
    # Each choice of cases has its own nights, and a hold in any of them counts.
    for night in sorted(last.values(), key=lambda each: each.written):
        for advice in (each for each in night.advice if each.version or each.newest):
            earlier = advised.get(advice.target)
            if not earlier or earlier.answer != "hold" or advice.decision is Decision.HOLD:
                advised[advice.target] = _from_night(advice, night, own)
    yield from advised.values()
    for name, versions in releases.items():
        if name not in advised:
            newest = max([*versions, *filter(None, [installed.get(name)])], key=version_order)
            if versions:
                yield _from_comparisons(name, machine, installed.get(name), newest, own)
            else:
                why = "no other release has been tried: run tunewatch nightly"
                yield Package(name, machine.id, newest, None, "not measured", why)


def _from_night(advice: Advice, night: StoredNight, comparisons: list[StoredComparison]) -> Package:
    def is_about(each: StoredComparison) -> bool:
        if advice.target == PROJECT:
            return each.new.source.commit == advice.candidate and PROJECT in each.moves()
        return each.moves().get(advice.target.partition("@")[0], ("", ""))[1] == advice.candidate

    about = (each.id for each in reversed(comparisons) if each.alarming and is_about(each))
    return Package(
        advice.target,
        night.machine.id,
        advice.installed or advice.version,
        advice.newest or advice.candidate or advice.version,
        _ANSWERS[advice.decision],
        sentence(advice).removesuffix(" (as reported before)"),
        night.written,
        next(about, None) if advice.decision is Decision.HOLD else None,
    )


def _from_comparisons(
    name: str,
    machine: Machine,
    installed: str | None,
    newest: str,
    comparisons: list[StoredComparison],
) -> Package:
    def package(answer: Answer, reason: str, *more: str | None) -> Package:
        return Package(name, machine.id, installed, newest, answer, reason, *more)

    if installed == newest:
        return package("up to date", "it is the newest release that has been measured")
    direct = [each for each in comparisons if each.moves() == {name: (installed, newest)}]
    if bad := next((each for each in reversed(direct) if each.holds), None):
        worst = max(bad.changes, key=lambda row: row.size)
        what = effect(worst.verdict, worst.metric, worst.ratio)
        return package("hold", f"with {newest}, {worst.benchmark} {what}", bad.started, bad.id)
    if good := max(direct, key=lambda each: each.compared, default=None):
        if good.new.problem:
            return package("hold", good.new.problem, good.started)
        if good.compared and (doubt := _doubt(good, name)):
            return package("not measured", f"not enough evidence, because {doubt}", good.started)
        if good.compared:
            return package("upgrade", _grounds(good), good.started)
    return package(
        "not measured", f"no verdict yet: run tunewatch compare installed {name}=={newest}"
    )


def _doubt(comparison: StoredComparison, package: str) -> str | None:
    """Say why a comparison that holds nothing is still no ground for an upgrade."""
    if comparison.cases is None or comparison.stopped:
        return comparison.stopped
    if import_names(package).isdisjoint(comparison.packages):
        return f"no measured case executes {package}"
    unknown = (each for each in comparison.cases if each.conclusion is Conclusion.UNKNOWN)
    return next((f"in {each.benchmark}, {each.reason}" for each in unknown), None)


def _grounds(comparison: StoredComparison) -> str:
    cases = count_of(comparison.compared, "case")
    if trade := next((each for each in comparison.cases or () if each.small_price), None):
        return f"{trade.benchmark} gains {trade.reason}, a small price; none of {cases} is worse"
    return f"nothing regressed in {cases}"
