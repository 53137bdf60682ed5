"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

from dataclasses import asdict
from typing import Annotated

import typer

from tunewatch.cli import blaming, options, publishing, reporting, starting, tracking
from tunewatch.cli.exit_codes import NOTHING_MEASURED, exit_code
from tunewatch.cli.options import Device, Json, Patterns, Tier
from tunewatch.cli.support import opened_executor, opened_project, print_json
from tunewatch.core.status import Status
from tunewatch.core.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: Tier = None,
    device: Device = None,
    warmup: options.Warmup = None,
    repeat: options.Repeat = None,
    flush_l2: options.FlushL2 = True,
    cooldown: options.Cooldown = None,
    print_model: options.PrintModel = False,
    history: options.HistoryFolder = None,
    as_json: Json = False,
    executor: options.Executor = None,
) -> None:
    """Measure a range of commits, or without one the working tree."""
    from tunewatch.report import documents, terminal

    overrides = options.read_overrides(params, cases, zip_lists)
    with opened_executor(
        executor,
        side,
        device,
        tier,
        history,
        effort=options.read_effort(warmup, repeat, flush_l2),
        cooldown=options.read_seconds("--cooldown", cooldown),
        print_model=print_model,
    ) as work:
        work.measure(commits, patterns or [], overrides)
    records, folder = work.project.run.records, work.project.run.history
    if as_json:
        print_json(documents.results_document(records))
    else:
        terminal.print_results(records)
        machines = " and ".join(dict.fromkeys(str(each.machine) for each in records)) or "nothing"
        print(f"Measured on {machines}. Records are in {folder.folder}")
    raise typer.Exit(exit_code(records, folder) or NOTHING_MEASURED * bool(work.lost))


@app.command("list")
def list_cases(
    patterns: Patterns = None,
    params: options.Params = None,
    cases: options.CasesFile = None,
    zip_lists: options.Zip = False,
    side: options.With = None,
    tier: Tier = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """List the cases that `run` would measure."""
    from tunewatch.report import terminal

    overrides = options.read_overrides(params, cases, zip_lists)
    with opened_project(side, device, tier) as project:
        entries = project.select(patterns or [], overrides).entries
    listed = list(dict.fromkeys(entry.case for entry in entries))
    if as_json:
        print_json({"tier": project.run.tier, "cases": [asdict(case) for case in listed]})
    else:
        terminal.print_cases(listed, project.run.tier)


@app.command(short_help="Check what will run here, and how noisy it is.")
def doctor(
    patterns: Patterns = None,
    side: options.With = None,
    tier: Tier = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Say what will run here, what will not and why, and how noisy this machine is now."""
    from tunewatch.report import documents, terminal
    from tunewatch.runners.checkup import check_up

    with opened_project(side, device, tier) as project:
        checkup = check_up(project, patterns or [])
    if as_json:
        print_json(documents.checkup_document(checkup))
    else:
        terminal.print_checkup(checkup)
    statuses = {outcome.status for outcome in checkup.cases.values()}
    if statuses and Status.OK not in statuses:
        raise typer.Exit(NOTHING_MEASURED)


app.command(short_help="Set a repository up.")(starting.init)
app.command("import", short_help="Turn asv's past results into records.")(starting.import_results)
app.command(short_help="Measure one package across its releases.")(tracking.sweep)
app.command(short_help="Give verdicts on two stacks or commits.")(tracking.compare)
app.command(short_help="Name the package, release, commit and operator.")(blaming.blame)
app.command(short_help="Check what is new: upgrade, or hold?")(tracking.nightly)
app.command(short_help="Take a held release or commit as the baseline.")(tracking.accept)
app.command(short_help="Delete overlays that are no longer used.")(tracking.prune)
app.command(short_help="Make the site from the history.")(publishing.publish)
app.command(short_help="Set providers against a baseline.")(reporting.report)
app.command(short_help="Show where a case spends its time.")(reporting.profile)
