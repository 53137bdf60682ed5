"""The one file that every page loads, and the parts that only some do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from tunewatch.analysis.providers import USUAL_BASELINES
from tunewatch.analysis.spans import overlap
from tunewatch.core.change import Verdict
from tunewatch.core.metric import METRICS
from tunewatch.core.stack import SUPPORTING
from tunewatch.report.site.advice import Package, StoredNight, advise
from tunewatch.report.site.cases import Published
from tunewatch.report.site.changes import StoredComparison
from tunewatch.report.site.feed import title_of
from tunewatch.report.site.files import Parts
from tunewatch.report.site.releases import version_order
from tunewatch.report.site.summary import Summary

_REPOSITORIES = {
    "torch": "https://github.com/pytorch/pytorch",
    "triton": "https://github.com/triton-lang/triton",
    "transformers": "https://github.com/huggingface/transformers",
    "peft": "https://github.com/huggingface/peft",
    "bitsandbytes": "https://github.com/bitsandbytes-foundation/bitsandbytes",
    "liger-kernel": "https://github.com/linkedin/Liger-Kernel",
}
_MOST_SUSPICIONS = 500


def build_index(
    published: Sequence[Published],
    comparisons: Sequence[StoredComparison],
    changes: Sequence[StoredComparison],
    nights: Mapping[str, StoredNight],
    parts: Parts,
) -> tuple[dict[str, Any], list[str]]:
    """Return the index and the parts that it wrote. `changes` are the distinct `comparisons`."""
    summaries = [each.summary for each in published]
    grids = {name: _grid(name, summaries, parts) for name in _swept(summaries)}
    listed = [_listed(change, parts) for change in changes]
    machines: list[dict[str, Any]] = []
    packages: list[Package] = []
    for machine in {each.machine for each in summaries} | {
        each.machine for each in nights.values()
    }:
        own = [each for each in summaries if each.machine == machine]
        sightings = sorted(item for each in own for item in each.installed.items())
        installed = {name: version for name, (_, _, version) in sightings}
        measured: dict[str, set[str]] = {
            name: set() for name in installed if name not in SUPPORTING
        }
        for name, releases in (item for each in own for item in each.releases.items()):
            measured.setdefault(name, set()).update(each.version for each in releases)
        releases_of = {name: sorted(each) for name, each in sorted(measured.items())}
        packages += advise(machine, installed, releases_of, nights, comparisons)
        peaks = sorted(item for each in own for item in each.peak_flops.items())
        last_run = max((each.last_run for each in own), default=None)
        machines.append(
            asdict(machine) | {"id": machine.id, "last_run": last_run, "peak_flops": dict(peaks)}
        )
    index = {
        "machines": sorted(machines, key=lambda each: -(each["last_run"] or 0)),
        "packages": packages,
        "metrics": _metrics(summaries),
        "baselines": USUAL_BASELINES,
        "repositories": _REPOSITORIES,
        "cases": [_case(each) for each in published],
        "changes": listed,
        "suspicions": list(_suspicions(summaries, changes))[:_MOST_SUSPICIONS],
        "grids": grids,
    }
    return index, [each["file"] for each in (*listed, *grids.values())]


def _case(published: Published) -> dict[str, object]:
    summary = published.summary
    names = "id benchmark params points latest conditions tokens fault along"
    fields = {name: getattr(summary, name) for name in names.split()}
    return {name: value for name, value in fields.items() if value is not None} | {
        "machine": summary.machine.id,
        "file": published.file,
    }


def _metrics(summaries: Sequence[Summary]) -> dict[str, dict[str, object]]:
    units = {name: unit for each in summaries for name, unit in each.units.items()}
    ordered = [*(name for name in METRICS if name in units), *sorted(units.keys() - METRICS.keys())]
    return {
        name: {
            "unit": units[name][0],
            "higher_is_better": units[name][1],
            "meaning": METRICS[name].meaning if name in METRICS else "",
        }
        for name in ordered
    }


def _swept(summaries: Sequence[Summary]) -> list[str]:
    return sorted({name for each in summaries for name in each.releases})


def _grid(package: str, summaries: Sequence[Summary], parts: Parts) -> dict[str, Any]:
    rows = {each.id: each.releases[package] for each in summaries if package in each.releases}
    versions = sorted({each.version for row in rows.values() for each in row}, key=version_order)
    return {"versions": versions, "cases": len(rows), "file": parts.put_json(rows)}


def _listed(change: StoredComparison, parts: Parts) -> dict[str, Any]:
    page = msgspec.structs.asdict(change) | {"moves": change.moves(), "command": change.command()}
    worst = change.changes[0]
    alike = {row.case for row in change.changes if row.verdict.alarming == worst.verdict.alarming}
    return {
        "id": change.id,
        "title": title_of(change),
        "started": change.started,
        "machine": change.machine.id,
        "worst": worst,
        "alike": len(alike),
        "cases": sorted({row.case for row in change.changes}),
        "causes": [
            {name: cause.get(name) for name in ("package", "first_bad", "commit")}
            for cause in change.causes
        ],
        "file": parts.put_json(page),
    }


def _suspicions(
    summaries: Sequence[Summary], changes: Sequence[StoredComparison]
) -> Iterator[object]:
    """Yield the steps that no comparison has confirmed, largest first, and each only once."""
    known = defaultdict(list)
    for change in changes:
        moves = change.moves()
        for row in (each for each in change.changes if each.verdict is Verdict.REGRESSED):
            known[row.case].append(moves)
    found = [(each.id, suspicion) for each in summaries for suspicion in each.suspicions]
    found.sort(key=lambda pair: -abs(pair[1].new - pair[1].old) / (abs(pair[1].old) or 1e-300))
    for case, suspicion in found:
        if not any(overlap(each, suspicion.moves) for each in known[case]):
            known[case].append(suspicion.moves)
            yield msgspec.structs.asdict(suspicion) | {"case": case}
