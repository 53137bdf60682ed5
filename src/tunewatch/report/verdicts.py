"""`tunewatch compare` and `tunewatch nightly`: what changed, and what to do about it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tunewatch.core.change import NO_GAIN, Change, Verdict
from tunewatch.core.errors import count_of
from tunewatch.core.metric import OF_SCRIPT, SINGLE_READINGS
from tunewatch.report.blocks import Block, Code, Heading, Line, Table
from tunewatch.report.labels import assignments, shared, varied
from tunewatch.report.sentences import sentence, short
from tunewatch.report.units import human, relative
from tunewatch.tracking.nightly.night import Advice, Check, Decision

if TYPE_CHECKING:
    from tunewatch.tracking.findings import Findings

# With this limit the Markdown fits in a pull request's comment.
_MOST_ROWS = 40
_SHOWN = (Verdict.REGRESSED, Verdict.IMPROVED, Verdict.INCONCLUSIVE)


def findings_blocks(findings: "Findings") -> Iterator[Block]:
    old, new = findings.old, findings.new
    changes = [each for each in findings.changes if each.metric not in SINGLE_READINGS]
    yield Heading(f"{short(old.side)} → {short(new.side)}: {_headline(findings, changes)}")
    moved = [
        f"{name} {old.versions[name]} → {version}"
        for name, version in new.versions.items()
        if old.versions.get(name, version) != version
    ]
    yield Line("; ".join([str(findings.machine), *moved]))
    yield from (Line(each.problem, alarming=True) for each in (old, new) if each.problem)
    if crowded := len({each.case for each in changes if each.one_thread}):
        yield Line(f"The cores were busy, so {count_of(crowded, 'case')} ran on one thread.")
    # With only a case or two, the unchanged rows are worth seeing too.
    is_short = len({each.case for each in changes}) <= 2
    shown = (*_SHOWN, Verdict.SAME) if is_short else _SHOWN
    numerics = [each for each in changes if each.numerics and (is_short or each.verdict.alarming)]
    yield from map(numerics_line, numerics[:_MOST_ROWS])
    changes = [each for each in changes if each not in numerics and not _is_same_numerics(each)]
    numbered = [
        each for each in changes if each.verdict in shown and (each.interval or not each.reason)
    ]
    numbered.sort(
        key=lambda each: (shown.index(each.verdict), -max(each.ratio or 1e9, 1 / (each.ratio or 1)))
    )
    by_benchmark = defaultdict(list)
    for change in numbered[:_MOST_ROWS]:
        by_benchmark[change.case.benchmark].append(change)
    for benchmark, group in by_benchmark.items():
        yield from change_table(benchmark, group)
    if len(numbered) > _MOST_ROWS:
        yield Line(f"{count_of(len(numbered) - _MOST_ROWS, 'more row')}: --json has them all.")
    yield from _unnumbered([each for each in changes if each.reason and not each.interval])
    if any(each.reason == NO_GAIN for each in changes):
        yield Line("Where the numerics changed, a lower cost is no gain.")
    for role, side in {"old": old, "new": new}.items():
        if side.last_lines:
            yield Line(f"The script's last lines on the {role} side:")
            yield from map(Code, side.last_lines)


def numerics_line(change: Change) -> Line:
    level = change.numerics.level if change.numerics else None
    words = {"identical": "are identical", "rounding": "agree up to rounding", "changed": "changed"}
    if level is None:
        return Line(f"The numerics of {change.case} are inconclusive, as {change.reason}.")
    text = f"The numerics of {change.case} {words[level]}. {change.reason or ''}"
    return Line(text.strip(), change.verdict.alarming)


def _is_same_numerics(change: Change) -> bool:
    return change.numerics is not None and change.verdict is Verdict.SAME


def night_blocks(
    advice: Sequence[Advice],
    findings: Sequence["Findings"],
    title: str,
    checks: Sequence[Check] = (),
) -> Iterator[Block]:
    yield Heading(title)
    for each in advice:
        yield Line(f"{each.target}: {sentence(each)}", each.announced)
    for check in checks:
        sides = f"{short(check.old)} → {short(check.new)}"
        yield Line(f"a step in the history, {sides}: {check.summary}", check.confirmed)
    if not findings and all(each.decision is not Decision.UNKNOWN for each in advice):
        yield Line("Nothing is new.")
    if any(each.decision is Decision.HOLD for each in advice):
        yield Line("To take a change as known: tunewatch accept PACKAGE==VERSION, or commit=REV")
    for found in findings:
        yield from findings_blocks(found)


def _headline(findings: "Findings", changes: list[Change]) -> str:
    if not findings.compared_anything:
        return "nothing could be compared"
    broken = len({each.case for each in changes if each.verdict is Verdict.BROKEN})
    counts: Counter[Verdict] = Counter(
        each.verdict for each in changes if each.verdict is not Verdict.BROKEN
    )
    parts = [f"{count_of(broken, 'case')} broken"] if broken else []
    if changed := counts.pop(Verdict.CHANGED, 0):
        parts.append(f"numerics changed in {count_of(changed, 'case')}")
    return ", ".join(parts + [f"{counts[each]} {each}" for each in Verdict if counts[each]])


def change_table(benchmark: str, changes: list[Change]) -> Iterator[Block]:
    params = [each.case.params for each in changes]
    names = varied(params)
    yield Line("")
    yield Line(f"{benchmark}  {assignments(shared(params))}")
    rows = [(change.case.params, _cells(change)) for change in changes]
    yield replace(Table.of(names, [*rows[0][1]], rows), numbers=4)


def _cells(change: Change) -> dict[str, str]:
    interval = " to ".join(map(relative, change.interval or []))
    return {
        "metric": f"{change.metric} (1 thread)" if change.one_thread else change.metric,
        "verdict": change.verdict,
        "old": "-" if change.old is None else human(change.old, change.unit),
        "new": "-" if change.new is None else human(change.new, change.unit),
        "change": relative(change.ratio),
        "95% interval": interval
        if change.pairs
        else "best run"
        if change.metric in OF_SCRIPT
        else "exact",
    }


def _unnumbered(changes: list[Change]) -> Iterator[Block]:
    """Yield a line for each reason why rows have no figures, which names the first case."""
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda each: each.verdict is not Verdict.BROKEN):
        groups[change.verdict, change.reason].append(change.case)
    if groups:
        yield Line("")
    for (verdict, reason), cases in list(groups.items())[:_MOST_ROWS]:
        first, *others = dict.fromkeys(cases)
        more = f" and {len(others)} more" if others else ""
        yield Line(f"{verdict}: {first}{more}: {reason}", verdict.alarming)
