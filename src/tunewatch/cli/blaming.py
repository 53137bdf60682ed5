"""The command `blame`."""

import math
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from tunewatch.cli import options
from tunewatch.cli.exit_codes import comparison_code
from tunewatch.cli.support import limits_of, opened_project, put_report, require_writable
from tunewatch.core.errors import UsageError, printable, suggest

if TYPE_CHECKING:
    from tunewatch.core.record import Record


def blame(
    old: Annotated[str, typer.Argument(help="A side, as for compare.")],
    new: Annotated[str, typer.Argument(help="Likewise.")],
    patterns: options.Patterns = None,
    metric: Annotated[
        str | None, typer.Option(help="Only this one. By default, all that changed.")
    ] = None,
    repositories: Annotated[
        list[str] | None,
        typer.Option("--repo", metavar="[PACKAGE=]URL", help="Build commits from here."),
    ] = None,
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: options.Tier = None,
    device: options.Device = None,
    thresholds: options.Thresholds = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop narrowing down after this, as 20min.")
    ] = None,
    fresh: options.Fresh = False,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Name the package, release, commit and operators behind a change between two sides."""
    from tunewatch.analysis.counts import SINGLE_READINGS
    from tunewatch.report.causes import blame_blocks
    from tunewatch.stacks.sides import parse_side
    from tunewatch.stacks.upstream import Upstreams, parse_repositories
    from tunewatch.tracking.blame.inquiry import Inquiry
    from tunewatch.tracking.compare import compare

    if not patterns:
        raise UsageError("say which case changed, as in -b FusedLinear.*liger")
    if metric in SINGLE_READINGS:
        raise UsageError(f"{metric} is a single reading, which gives no verdict: choose another")
    seconds = options.read_seconds("--budget", budget) if budget else math.inf
    deadline, sides = time.monotonic() + seconds, (parse_side(old), parse_side(new))
    overrides = options.read_overrides(params, cases, zip_lists)
    attended = sys.stdin.isatty() and sys.stderr.isatty()
    upstreams = Upstreams(parse_repositories(repositories or []), _confirm if attended else None)
    require_writable(output)
    with opened_project(side, device, tier, history, resume=not fresh) as project:
        upstreams = upstreams.with_settings(project.settings.repositories)
        limits, selection = (
            limits_of(project, thresholds, None),
            project.select(patterns, overrides),
        )
        selection = selection.only({each.case for each in selection.entries})
        if not selection.entries:
            raise UsageError("those are hand-written asv benchmarks: use `asv find` for them")
        findings = compare(project, *sides, selection, limits, [metric] if metric else None)
        if metric and not findings.changes:
            _refuse_unless_measured(metric, project.run.records)
        found = Inquiry(project, selection, limits, upstreams, deadline).blame(*sides, findings)
    put_report(blame_blocks(found), found.to_json() if as_json else None, as_markdown, output)
    raise typer.Exit(comparison_code(findings))


def _refuse_unless_measured(metric: str, records: list["Record"]) -> None:
    outcomes = [each.outcome for each in records if each.outcome.metrics]
    if why := next((each.absent[metric] for each in outcomes if metric in each.absent), None):
        raise UsageError(f"these cases have no {metric} here, as {why}: choose another metric")
    if known := dict.fromkeys(name for each in outcomes for name in each.metrics):
        raise UsageError(f"these cases have no metric {metric!r}: {suggest(metric, known)}")


def _confirm(package: str, address: str) -> bool:
    question = f"{package} says that its source is at {address}. Build and run its commits?"
    return typer.confirm(printable(question), err=True)
