"""The commands that look at cases and keep no record: `list`, `doctor` and `profile`."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunewatch.api.exit_codes import ALARM, NOTHING_MEASURED
from tunewatch.api.files import writing_to
from tunewatch.cli import options
from tunewatch.cli.output import print_json
from tunewatch.core.errors import UsageError
from tunewatch.core.status import Status

if TYPE_CHECKING:
    from tunewatch.runners.project import Project


def list_cases(
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    as_json: options.AsJson = False,
) -> None:
    """List the cases that `run` would measure."""
    from tunewatch.api.arguments import read_overrides
    from tunewatch.report.terminal import print_cases

    overrides = read_overrides(param, cases, zip)
    with _opened(with_, device, tier) as project:
        listed = project.select(bench or [], overrides).cases
    if as_json:
        print_json({"tier": project.run.tier, "cases": [asdict(case) for case in listed]})
    else:
        print_cases(listed, project.run.tier)


def doctor(
    bench: options.Bench = None,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    as_json: options.AsJson = False,
) -> None:
    """Say what will run here, what will not and why, and how noisy this machine is now."""
    from tunewatch.report import documents, terminal
    from tunewatch.runners.checkup import check_up

    with _opened(with_, device, tier) as project:
        checkup = check_up(project, bench or [])
    if as_json:
        print_json(documents.checkup_document(checkup))
    else:
        terminal.print_checkup(checkup)
    statuses = {outcome.status for outcome in checkup.cases.values()}
    if statuses and Status.OK not in statuses:
        raise typer.Exit(NOTHING_MEASURED)


def profile(
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    top: Annotated[int, typer.Option(min=1, help="Rows in each table.")] = 15,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where traces go.")
    ] = Path("profiles"),
    as_json: options.AsJson = False,
) -> None:
    """Show a case's operators and its FLOPs by module and operator, and write a Chrome trace."""
    from tunewatch.api.arguments import read_overrides
    from tunewatch.report.blocks import show
    from tunewatch.report.labels import file_stem
    from tunewatch.report.profiles import profile_blocks

    if not bench:
        raise UsageError("say what to profile, as in -b SwiGLU -p provider=liger -p mode=full")
    overrides, folder = read_overrides(param, cases, zip), output.absolute()
    results = []
    with _opened(with_, device, tier) as project:
        entries = project.select(bench, overrides).steps
        if not entries:
            raise UsageError("those are hand-written asv benchmarks: use `asv profile` for them")
        with writing_to(output):
            folder.mkdir(parents=True, exist_ok=True)
        target = project.first_target()
        project.run.progress.begin_batch([entry.case for entry in entries])
        for entry in entries:
            case = entry.case
            trace = folder / f"{file_stem(case.benchmark, case.params)}.json"
            project.run.progress.start(case)
            outcome, found = target.profile(entry, trace)
            project.run.progress.finish(case, outcome)
            results.append((case, outcome, found, trace))
    if as_json:
        profiles = [
            {
                **asdict(case),
                "status": outcome.status,
                "reason": outcome.reason,
                "versions": outcome.versions,
            }
            | (asdict(found) | {"trace": str(trace)} if found else {})
            for case, outcome, found, trace in results
        ]
        print_json({"profiles": profiles})
    else:
        show(block for each in results for block in profile_blocks(*each, top))
    if not any(found for _, _, found, _ in results):
        raise typer.Exit(NOTHING_MEASURED)
    if any(outcome.status.broken for _, outcome, _, _ in results):
        raise typer.Exit(ALARM)


def _opened(
    with_: list[str] | None, device: str | None, tier: str | None
) -> AbstractContextManager["Project"]:
    from tunewatch.api.opening import begin, options_of
    from tunewatch.runners.project import open_project

    return open_project(begin(), options_of(with_, device, tier))
