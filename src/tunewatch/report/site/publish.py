"""Write the dashboard. Until its index is replaced, which is the last step, the old one stands."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.atomic import write_atomically
from tunewatch.core.packaged import front_end
from tunewatch.core.version import VERSION
from tunewatch.history import History
from tunewatch.report.site.advice import StoredNight, accepted_pins, read_nights
from tunewatch.report.site.cases import Cases, CaseWriter, Outdated
from tunewatch.report.site.changes import StoredComparison, distinct_changes, read_comparisons
from tunewatch.report.site.feed import atom_feed
from tunewatch.report.site.files import Parts, as_script
from tunewatch.report.site.folder import (
    copy_into,
    require_safe,
    writing_site,
)
from tunewatch.report.site.index import build_index
from tunewatch.suite.config import ASV_PAGES, Config

# Raise this number with any change to the data files.
_LAYOUT = 3
_FRONT_END = ("vendor/uplot", "app", "index.html")


@dataclass(frozen=True)
class Site:
    """The site's settings. A commit's page is `commit_url` followed by its hash."""

    folder: Path
    project: str
    commit_url: str | None
    thresholds: Thresholds


class _Cache(Struct):
    """The results of the last publish. Without them everything is read again."""

    version: str = f"{VERSION}/{_LAYOUT}"
    cases: Cases = field(default_factory=Cases)
    comparisons: dict[str, StoredComparison] = field(default_factory=dict)
    nights: dict[str, StoredNight] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)


class SiteFacts(NamedTuple):
    """The site's front page, and how much it shows."""

    site: str
    cases: int
    records: int

    def __str__(self) -> str:
        return f"The site is {self.site} ({self.cases:,} cases, {self.records:,} records)"


def publish_site(config: Config, history: History, folder: Path, fresh: bool = False) -> SiteFacts:
    """Write a project's dashboard into `folder`."""
    require_safe(folder, [history.folder, *config.kept_folders])
    thresholds = Thresholds.checked(config.settings.thresholds)
    name, commit_url = config.text("project", "tunewatch"), config.text("show_commit_url")
    # "#" is asv's default.
    site = Site(folder, name, None if commit_url in ("", "#") else commit_url, thresholds)
    return SiteFacts(str(folder / "index.html"), *publish_dashboard(history, site, fresh))


def publish_dashboard(history: History, site: Site, fresh: bool = False) -> tuple[int, int]:
    """Write the dashboard, and return the number of its cases and records."""
    data = site.folder / "data"
    with writing_site(site.folder):
        parts, old = Parts(data / "parts"), _read_cache(data / "cache.json")
        start = _Cache() if fresh else old
        nights = read_nights(history, start.nights)
        comparisons = read_comparisons(history, start.comparisons)
        writer = CaseWriter(parts, accepted_pins(nights), site.thresholds, start.cases)
        try:
            writer.update(history)
        except Outdated:
            writer.cases = Cases()
            writer.update(history)
        published = list(writer.cases.published.values())
        changes = distinct_changes(list(comparisons.values()))
        index, used = build_index(published, list(comparisons.values()), changes, nights, parts)
        used += [name for each in published for name in (each.file, *each.chunks)]
        now = datetime.now(UTC).isoformat(timespec="seconds")
        index |= {
            "project": site.project,
            "commit_url": site.commit_url,
            "published": now,
            "has_asv": (site.folder / ASV_PAGES / "index.html").exists(),
        }
        copy_into(site.folder, front_end(), _FRONT_END)
        write_atomically(data / "feed.xml", atom_feed(site.project, changes, now))
        write_atomically(data / "index.js", as_script(msgspec.json.encode(index)))
        cache = _Cache(cases=writer.cases, comparisons=comparisons, nights=nights, parts=used)
        write_atomically(data / "cache.json", msgspec.json.encode(cache))
        # The last publish's parts stay too, for the pages that are open.
        parts.keep_only({*used, *old.parts})
    return len(published), sum(each.summary.points for each in published)


def _read_cache(path: Path) -> _Cache:
    with contextlib.suppress(OSError, ValueError):
        cache = msgspec.json.decode(path.read_bytes(), type=_Cache)
        if cache.version == _Cache().version:
            return cache
    return _Cache()
