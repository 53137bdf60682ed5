"""The Atom feed of confirmed changes."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tunewatch.core.case import Case
from tunewatch.core.change import Verdict
from tunewatch.core.errors import printable
from tunewatch.core.units import human, relative
from tunewatch.report.confirmed import ConfirmedChange, causes_in_words
from tunewatch.tracking.current.comparisons import ChangeRow

_MOST_ENTRIES, _MOST_ROWS = 100, 10


def atom_feed(project: str, changes: Sequence[ConfirmedChange], now: str, url: str) -> bytes:
    """Write the feed, in plain text. `changes` come newest first. `url` is the site's folder."""
    newest = changes[:_MOST_ENTRIES]
    feed = ElementTree.Element("feed", xmlns="http://www.w3.org/2005/Atom")
    name = project.encode().hex()
    _add(feed, id=f"urn:tunewatch:{name}", title=f"{project}: confirmed changes")
    _add(feed, updated=newest[0].comparison.started if newest else now)
    _add(ElementTree.SubElement(feed, "author"), name="tunewatch")
    ElementTree.SubElement(feed, "link", href=f"{url}/index.html")
    ElementTree.SubElement(feed, "link", rel="self", href=f"{url}/data/feed.xml")
    for change in newest:
        entry, comparison = ElementTree.SubElement(feed, "entry"), change.comparison
        causes = [*map(_cause, comparison.causes, causes_in_words(comparison.causes))]
        rows = [
            f"{Case(row.benchmark, row.params)} {_effect(row)}"
            for row in [*comparison.changes, *change.counted]
        ]
        _add(
            entry,
            id=f"urn:tunewatch:{name}:{change.id}",
            title=change.headline,
            updated=comparison.started,
            content=". ".join([*causes, *rows[:_MOST_ROWS], f"On {comparison.machine}."]),
        )
        ElementTree.SubElement(entry, "link", href=f"{url}/index.html#/change?id={change.id}")
    return bytes(ElementTree.tostring(feed, encoding="utf-8", xml_declaration=True))


def _cause(cause: dict[str, Any], words: str) -> str:
    subject = cause.get("commit_subject")
    return f"Caused by {words}: {subject}" if subject else f"Caused by {words}"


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
