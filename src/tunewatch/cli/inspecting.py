"""The commands that look at cases and keep no record: `list`, `doctor` and `profile`."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunewatch.api.exit_codes import ALARM, NOTHING_MEASURED
from tunewatch.api.files import writing_to
from tunewatch.cli.options import CHOOSING, Texts, taking
from tunewatch.cli.output import print_json
from tunewatch.core.errors import UsageError
from tunewatch.core.status import Status

if TYPE_CHECKING:
    from tunewatch.runners.project import Project
    from tunewatch.suite.selection import Selection


@taking(CHOOSING, "as_json")
def list_cases(as_json: bool, **options: Any) -> None:
    """List the cases that `run` would measure."""
    from tunewatch.report.terminal import print_cases

    with _selected(**options) as (project, selection):
        cases, tier = selection.cases, project.run.tier
        wide = Counter(case.benchmark for case in {entry.case for entry in selection.reserve})
    if as_json:
        print_json({"tier": tier, "cases": [asdict(case) for case in cases], "wide": wide})
    else:
        print_cases(cases, tier, wide)


@taking("bench with_ tier device unguarded as_json")
def doctor(bench: Texts, as_json: bool, **options: Any) -> None:
    """Say what will run here, what will not and why, and how noisy this machine is now."""
    from tunewatch.api.opening import opened
    from tunewatch.report import documents, terminal
    from tunewatch.runners.checkup import check_up

    with opened(**options) as project:
        checkup = check_up(project, bench or [])
    if as_json:
        print_json(documents.checkup_document(checkup))
    else:
        terminal.print_checkup(checkup)
    statuses = {outcome.status for outcome in checkup.cases.values()}
    if statuses and Status.OK not in statuses:
        raise typer.Exit(NOTHING_MEASURED)


@taking(CHOOSING, "unguarded as_json")
def profile(
    as_json: bool,
    top: Annotated[int, typer.Option(min=1, help="Rows in each table.")] = 15,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where traces go.")
    ] = Path("profiles"),
    **options: Any,
) -> None:
    """Show a case's operators and its FLOPs by module and operator, and write a Chrome trace."""
    from tunewatch.report.blocks import show
    from tunewatch.report.labels import file_stem
    from tunewatch.report.profiles import profile_blocks, profile_document

    if not options["bench"]:
        raise UsageError("say what to profile, as in -b SwiGLU -p provider=liger -p mode=full")
    results = []
    with _selected(**options) as (project, selection):
        if selection.scripts:
            raise UsageError("a script is profiled only by `tunewatch blame`: choose another case")
        if not selection.steps:
            raise UsageError("those are hand-written asv benchmarks: use `asv profile` for them")
        with writing_to(output):
            output.mkdir(parents=True, exist_ok=True)
        target, progress = project.first_target(), project.run.progress
        progress.begin_batch([entry.case for entry in selection.steps])
        for entry in selection.steps:
            trace = output.absolute() / f"{file_stem(entry.case.benchmark, entry.case.params)}.json"
            progress.start(entry.case)
            outcome, found = target.profile(entry, trace)
            progress.finish(entry.case, outcome)
            results.append((entry.case, outcome, found, trace))
    if as_json:
        print_json({"profiles": [profile_document(*result) for result in results]})
    else:
        show(block for result in results for block in profile_blocks(*result, top))
    if not any(found for _, _, found, _ in results):
        raise typer.Exit(NOTHING_MEASURED)
    if any(outcome.status.broken for _, outcome, _, _ in results):
        raise typer.Exit(ALARM)


@contextlib.contextmanager
def _selected(
    bench: Texts, param: Texts, cases: Path | None, zip: bool, **options: Any
) -> Iterator[tuple["Project", "Selection"]]:
    from tunewatch.api.arguments import read_overrides
    from tunewatch.api.opening import opened

    overrides = read_overrides(param, cases, zip)
    with opened(**options) as project:
        yield project, project.select(bench or [], overrides)
