"""The commands for a project's first day: `init` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from tunewatch.cli import options
from tunewatch.cli.support import opened_project, writing_to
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
    device: options.Device = None,
    history: options.HistoryFolder = None,
) -> None:
    """Turn asv's past results into records. Those that are there already are passed over."""
    from tunewatch.runners.asv_plugin.past_results import past_records
    from tunewatch.runners.config_file import find_places

    folder = find_places().results
    if not (machines := [each.parent.name for each in folder.glob("*/machine.json")]):
        raise UsageError(f'{folder} has no results of asv: correct "results_dir" in asv.conf.json')
    if own and own not in machines:
        raise UsageError(f"asv knows no machine {own!r}: {suggest(own, machines)}")
    with opened_project(device=device, history=history) as project:
        known = {own: project.run.machine} if own else {}
        records = past_records(folder, project.repository().folder, known)
        added = [project.run.history.add_once(record) for record in records]
    print(f"Imported {sum(added):,} records; {added.count(False):,} were there already.")
