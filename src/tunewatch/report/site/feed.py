"""The Atom feed of confirmed changes."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tunewatch.core.case import Case
from tunewatch.core.change import Verdict
from tunewatch.core.errors import printable
from tunewatch.core.units import human, relative
from tunewatch.report.sentences import short
from tunewatch.report.site.changes import ChangeRow, StoredComparison
from tunewatch.tracking.nightly.night import PROJECT

_MOST_ENTRIES, _MOST_ROWS = 100, 10


def title_of(change: StoredComparison) -> str:
    """Say what moved between the two sides."""
    commits = [
        (end.source.commit or "no commit") + (" with edits" if end.source.dirty else "")
        for end in change.ends
    ]
    moves = [
        f"commit {commits[0]} → {commits[1]}" if name == PROJECT else f"{name} {old} → {new}"
        for name, (old, new) in change.moves().items()
    ]
    return short(", ".join(moves) or f"{change.old.side} → {change.new.side}")


def atom_feed(project: str, changes: Sequence[StoredComparison], now: str) -> bytes:
    """Write the feed, in plain text. Its links are relative to the site's data folder."""
    newest = sorted(changes, key=lambda each: each.started, reverse=True)[:_MOST_ENTRIES]
    feed = ElementTree.Element("feed", xmlns="http://www.w3.org/2005/Atom")
    name = project.encode().hex()
    _add(feed, id=f"urn:tunewatch:{name}", title=f"{project}: confirmed changes")
    _add(feed, updated=newest[0].started if newest else now)
    _add(ElementTree.SubElement(feed, "author"), name="tunewatch")
    ElementTree.SubElement(feed, "link", href="../index.html")
    for change in newest:
        entry, worst = ElementTree.SubElement(feed, "entry"), change.changes[0]
        causes = list(map(_cause, change.causes))
        rows = [f"{Case(row.benchmark, row.params)} {_effect(row)}" for row in change.changes]
        _add(
            entry,
            id=f"urn:tunewatch:{name}:{change.id}",
            title=f"{title_of(change)}: {worst.benchmark} {_effect(worst)}",
            updated=change.started,
            content=". ".join([*causes, *rows[:_MOST_ROWS], f"On {change.machine}."]),
        )
        ElementTree.SubElement(entry, "link", href=f"../index.html#/change?id={change.id}")
    return bytes(ElementTree.tostring(feed, encoding="utf-8", xml_declaration=True))


def _cause(cause: dict[str, Any]) -> str:
    text, commit = f"Caused by {cause.get('package')} {cause.get('first_bad')}", cause.get("commit")
    return f"{text}, commit {commit}: {cause.get('commit_subject')}" if commit else text


def _effect(row: ChangeRow) -> str:
    if row.verdict is Verdict.BROKEN:
        return f"is {row.reason}"
    if row.verdict is Verdict.CHANGED:
        return f"numerics changed. {row.reason}"
    amounts = " → ".join(human(value or 0, row.unit or "") for value in (row.old, row.new))
    return f"{row.metric} {row.verdict}, {relative(row.ratio)} ({amounts})"


def _add(parent: ElementTree.Element, **texts: str) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = printable(text)
