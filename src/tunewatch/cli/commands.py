"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunewatch.cli.exit_codes import NOTHING_MEASURED, exit_code
from tunewatch.core.release import VERSION
from tunewatch.core.status import Status

if TYPE_CHECKING:
    from tunewatch.runners.asv_plugin.project import Project

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Patterns = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only cases that match, as in asv. May be repeated."
    ),
]
Tier = Annotated[
    str | None,
    typer.Option(help="smoke, standard or full. By default standard with a GPU, else smoke."),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")]
HistoryFolder = Annotated[
    Path | None, typer.Option("--history", metavar="DIR", help="Where records are kept.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of tables.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tunewatch {VERSION}")
        raise typer.Exit


@app.callback()
def tunewatch(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Did this commit or upgrade make my training slower, hungrier or wrong?"""


@app.command()
def run(
    commits: Annotated[
        str | None, typer.Argument(metavar="[RANGE]", help="Such as HEAD~3..HEAD, or HEAD.")
    ] = None,
    patterns: Patterns = None,
    tier: Tier = None,
    device: Device = None,
    history: HistoryFolder = None,
    as_json: Json = False,
) -> None:
    """Measure a range of commits, or without one the working tree."""
    from tunewatch.report import documents, terminal

    with _project(device, tier, history) as project:
        project.measure(commits, patterns or [])
    records = project.run.records
    if as_json:
        _print_json(documents.results_document(records))
    else:
        terminal.print_results(records)
        print(f"Measured on {project.run.machine}. Records are in {project.run.history.folder}")
    raise typer.Exit(exit_code(records, project.run.history))


@app.command("list")
def list_cases(
    patterns: Patterns = None, tier: Tier = None, device: Device = None, as_json: Json = False
) -> None:
    """List the cases of a tier."""
    from tunewatch.report import terminal

    with _project(device, tier) as project:
        cases = list(dict.fromkeys(entry.case for entry in project.entries(patterns or [])))
    if as_json:
        _print_json({"tier": project.run.tier, "cases": [asdict(case) for case in cases]})
    else:
        terminal.print_cases(cases, project.run.tier)


@app.command(short_help="Check what will run here, and how noisy it is.")
def doctor(
    patterns: Patterns = None, tier: Tier = None, device: Device = None, as_json: Json = False
) -> None:
    """Say what will run here, what will not and why, and how noisy this machine is now."""
    from tunewatch.report import documents, terminal
    from tunewatch.runners.checkup import check_up

    with _project(device, tier) as project:
        checkup = check_up(project, patterns or [])
    if as_json:
        _print_json(documents.checkup_document(checkup))
    else:
        terminal.print_checkup(checkup)
    statuses = {outcome.status for outcome in checkup.cases.values()}
    if statuses and Status.OK not in statuses:
        raise typer.Exit(NOTHING_MEASURED)


@contextlib.contextmanager
def _project(
    device: str | None, tier: str | None, history: Path | None = None
) -> Iterator["Project"]:
    from tunewatch.runners.asv_plugin.project import open_project
    from tunewatch.runners.run import Options

    options = Options(device, tier, history and history.absolute())
    # asv writes its progress to standard output, which is for results alone.
    with contextlib.redirect_stdout(sys.stderr), open_project(options) as project:
        yield project


def _print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
