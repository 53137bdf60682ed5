"""The commands for a project's first day: `init` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from tunewatch.api.files import writing_to
from tunewatch.cli import options
from tunewatch.core.errors import UsageError, printable, suggest


def init(
    built_ins: Annotated[
        list[str] | None,
        typer.Option(
            "--builtin", metavar="CLASS", help="Track this too, as SwiGLU. May be repeated."
        ),
    ] = None,
) -> None:
    """Set this git repository up, or add to its asv project. Nothing is overwritten."""
    from tunewatch.cli.init.project import initialize

    names = [name.strip() for each in built_ins or [] for name in each.split(",")]
    with writing_to(Path.cwd()):
        for line in initialize(Path.cwd(), names):
            print(printable(line))
    print("To measure and publish: tunewatch run && tunewatch publish")


def import_results(
    own: Annotated[
        str | None,
        typer.Option(
            "--this-machine", metavar="NAME", help="asv's name for the machine you are on."
        ),
    ] = None,
    device: options.DeviceName = None,
    history: options.HistoryFolder = None,
) -> None:
    """Turn asv's past results into records. Those that are there already are passed over."""
    from tunewatch.api.opening import begin, options_of
    from tunewatch.asv.past_results import past_records
    from tunewatch.runners.project import open_project
    from tunewatch.suite.errors import as_usage_errors

    config = begin()
    folder = config.folder("results_dir")
    if not (machines := [each.parent.name for each in folder.glob("*/machine.json")]):
        raise UsageError(f'{folder} has no results of asv: correct "results_dir" in asv.conf.json')
    if own and own not in machines:
        raise UsageError(f"asv knows no machine {own!r}: {suggest(own, machines)}")
    chosen = options_of(device=device, history=history)
    with open_project(config, chosen) as project, as_usage_errors():
        known = {own: project.run.machine} if own else {}
        records = past_records(folder, project.repository, known)
        added = [project.run.history.add_once(record) for record in records]
    print(f"Imported {sum(added):,} records; {added.count(False):,} were there already.")
