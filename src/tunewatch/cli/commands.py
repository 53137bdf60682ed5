"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

from typing import Annotated

import typer

from tunewatch.cli import inspecting, measuring, reporting, starting, upkeep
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


app.command()(measuring.run)
app.command("list")(inspecting.list_cases)
app.command(short_help="Check what will run here, and how noisy it is.")(inspecting.doctor)
app.command(short_help="Set a repository up.")(starting.init)
app.command("import", short_help="Turn asv's past results into records.")(starting.import_results)
app.command(short_help="Measure one package across its releases.")(measuring.sweep)
app.command(short_help="Give verdicts on two stacks or commits.")(measuring.compare)
app.command(short_help="Name the package, release, commit and operator.")(measuring.blame)
app.command(short_help="Check what is new: upgrade, or hold?")(measuring.nightly)
app.command(short_help="Take a held release or commit as the baseline.")(upkeep.accept)
app.command(short_help="Delete overlays that are no longer used.")(upkeep.prune)
app.command(short_help="Make the site from the history.")(upkeep.publish)
app.command(short_help="Set providers against a baseline.")(reporting.report)
app.command(short_help="Show where a case spends its time.")(inspecting.profile)
