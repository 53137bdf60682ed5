"""The commands that track upgrades: `sweep`, `compare`, `nightly`, `accept` and `prune`."""

import contextlib
import sys
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from tunewatch.cli import options
from tunewatch.cli.exit_codes import ALARM, NOTHING_MEASURED, comparison_code
from tunewatch.cli.publishing import make_site
from tunewatch.cli.support import (
    limits_of,
    opened_executor,
    opened_project,
    print_json,
    put_report,
    require_writable,
)
from tunewatch.core.errors import printable
from tunewatch.core.status import Status

_DAY = 24 * 3600


def sweep(
    package: str,
    versions: Annotated[list[str], typer.Argument(metavar="V... | A..B")],
    patterns: options.Patterns = None,
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: options.Tier = None,
    device: options.Device = None,
    fresh: options.Fresh = False,
    thresholds: options.Thresholds = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.Json = False,
    executor: options.Executor = None,
) -> None:
    """Measure one package across its releases. It resumes where it stopped."""
    from tunewatch.report import documents, sweeps
    from tunewatch.stacks.releases import choose_releases
    from tunewatch.stacks.sides import package_name
    from tunewatch.tracking.sweep import sweep

    name, overrides = package_name(package), options.read_overrides(params, cases, zip_lists)
    releases = choose_releases(name, versions)
    require_writable(output)
    with opened_executor(executor, side, device, tier, history, resume=not fresh) as work:
        project = work.project
        limits = limits_of(project, thresholds, None)
        swept = sweep(project, name, releases, project.select(patterns or [], overrides), work)
    records = [record for each in swept.values() for record in each]
    document = documents.results_document(records)
    document["steps"] = sweeps.steps_document(name, swept, limits.thresholds)
    blocks = sweeps.sweep_blocks(name, swept, limits.thresholds)
    put_report(blocks, document if as_json else None, as_markdown, output)
    if work.lost or not any(record.outcome.status is Status.OK for record in records):
        raise typer.Exit(NOTHING_MEASURED)


def compare(
    old: Annotated[str, typer.Argument(help="installed, or such as peft==0.19.1,commit=HEAD~1.")],
    new: Annotated[str, typer.Argument(help="Likewise. Also peft==latest and peft@git+URL@REF.")],
    patterns: options.Patterns = None,
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: options.Tier = None,
    device: options.Device = None,
    thresholds: options.Thresholds = None,
    budget: options.Budget = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.Json = False,
    executor: options.Executor = None,
) -> None:
    """Measure two sides together, and give a verdict on every case and metric."""
    from tunewatch.report.verdicts import findings_blocks
    from tunewatch.stacks.sides import parse_side

    sides, overrides = (
        (parse_side(old), parse_side(new)),
        options.read_overrides(params, cases, zip_lists),
    )
    require_writable(output)
    with opened_executor(executor, side, device, tier, history) as work:
        project = work.project
        limits = limits_of(project, thresholds, budget)
        findings = work.compare(*sides, project.select(patterns or [], overrides), limits)
    put_report(
        findings_blocks(findings), findings.to_json() if as_json else None, as_markdown, output
    )
    raise typer.Exit(comparison_code(findings, complete=not work.lost))


def nightly(
    patterns: options.Patterns = None,
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: options.Tier = None,
    device: options.Device = None,
    thresholds: options.Thresholds = None,
    budget: options.Budget = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.Json = False,
    executor: options.Executor = None,
) -> None:
    """Try new releases and commits against the last accepted stack, advise, and publish."""
    from tunewatch.report.causes import causes_blocks
    from tunewatch.report.documents import night_document
    from tunewatch.report.verdicts import night_blocks
    from tunewatch.runners.config_file import find_places
    from tunewatch.stacks.upstream import Upstreams
    from tunewatch.tracking.nightly.night import Decision
    from tunewatch.tracking.nightly.state import one_night

    overrides, stdout, here = (
        options.read_overrides(params, cases, zip_lists),
        sys.stdout,
        Path.cwd(),
    )
    require_writable(output)
    with opened_executor(executor, side, device, tier, history, resume=True) as work:
        project = work.project
        limits, selection = (
            limits_of(project, thresholds, budget),
            project.select(patterns or [], overrides),
        )
        # So that a bad address is refused now, and not after the night's work.
        Upstreams().with_settings(project.settings.repositories)
        # The night is stored only once its report is out, so no announcement can be lost.
        with one_night(
            project, selection, limits, [patterns, params, str(cases), zip_lists], work
        ) as watch:
            advice, findings, checks = watch.night.advice, watch.findings, watch.night.checks
            alarms = watch.alarms if project.settings.blame_budget else []
            blames = work.blame(alarms, selection, limits)
            document = night_document(watch, blames)
            title = f"{date.today()} on {project.run.machine}"
            blocks = [*night_blocks(advice, findings, title, checks)]
            blocks += [block for each in blames for block in causes_blocks(each)]
            with contextlib.redirect_stdout(stdout):
                put_report(
                    blocks, document if as_json else None, as_markdown, output and here / output
                )
        project.publish(again=bool(project.run.records))
        site, *_ = make_site(find_places(), project.run.history.folder, None, False, fresh=False)
        project.run.progress.say(f"The site is {site / 'index.html'}")
    if any(each.announced for each in advice) or any(each.confirmed for each in checks):
        raise typer.Exit(ALARM)
    if any(each.decision is Decision.UNKNOWN for each in advice):
        raise typer.Exit(NOTHING_MEASURED)


def accept(
    side: Annotated[str, typer.Argument(help="Such as peft==0.22.0, or commit=HEAD.")],
    because: Annotated[str | None, typer.Option(help="A note to keep with it.")] = None,
    history: options.HistoryFolder = None,
) -> None:
    """Take a release or commit that `nightly` holds back as the new baseline."""
    from tunewatch.stacks.sides import parse_side
    from tunewatch.tracking.nightly.state import accept

    chosen = parse_side(side)
    with opened_project(history=history) as project:
        accepted = accept(project, chosen, because)
    print(printable(f"The next night starts from {accepted}."))


def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep what was used this recently.")] = 14,
    as_json: options.Json = False,
) -> None:
    """Delete overlays, built commits and clones that are no longer used. They are made anew."""
    from tunewatch.report.units import human
    from tunewatch.stacks import folders

    with opened_project() as project:
        kinds = (project.cache / kind for kind in ("overlays", "commits", "repositories"))
        sizes = [size for kind in kinds for size in folders.prune(kind, unused_seconds=days * _DAY)]
    if as_json:
        print_json({"folders": len(sizes), "bytes": sum(sizes)})
    else:
        print(printable(f"Deleted {len(sizes)} from {project.cache}: {human(sum(sizes), 'bytes')}"))
