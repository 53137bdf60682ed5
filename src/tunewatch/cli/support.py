"""What commands share: opening the project, and putting results out."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunewatch.cli.options import read_seconds, read_thresholds
from tunewatch.core.errors import UsageError, suggest

if TYPE_CHECKING:
    from tunewatch.report.blocks import Block
    from tunewatch.runners.asv_plugin.project import Project
    from tunewatch.tracking.compare import Limits
    from tunewatch.tracking.executors import Local


@contextlib.contextmanager
def opened_project(
    side: list[str] | None = None,
    device: str | None = None,
    tier: str | None = None,
    history: Path | None = None,
    **more: Any,
) -> Iterator["Project"]:
    """`more` are other fields of `Options`. The current folder is the project's meanwhile."""
    from tunewatch.runners.asv_plugin.project import open_project
    from tunewatch.runners.run import Options
    from tunewatch.stacks.sides import parse_side

    chosen = parse_side(",".join(side or ["installed"]))
    options = Options(device, tier, history and history.absolute(), side=chosen, **more)
    # asv writes its progress to standard output, which is for results alone.
    with contextlib.redirect_stdout(sys.stderr), open_project(options) as project:
        yield project


@contextlib.contextmanager
def opened_executor(
    name: str | None,
    side: list[str] | None,
    device: str | None,
    tier: str | None,
    history: Path | None,
    **more: Any,
) -> Iterator["Local"]:
    """With the project as `opened_project` gives it. A login node need not have the device."""
    from tunewatch.core.device import DEVICE_VARIABLE
    from tunewatch.core.settings import EXECUTORS
    from tunewatch.core.tier import TIER_VARIABLE
    from tunewatch.runners.config_file import find_places
    from tunewatch.stacks.folders import content_key
    from tunewatch.tracking.executors import Cluster, Local

    settings, identity = find_places().settings, content_key(sys.argv[1:])
    if (name := name or settings.executor) not in EXECUTORS:
        raise UsageError(f"unknown executor {name!r}: {suggest(name, EXECUTORS)}")
    if name == "local":
        with opened_project(side, device, tier, history, identity=identity, **more) as project:
            yield Local(project)
        return
    from tunewatch.tracking.cluster.slurm import gpus_to_ask_for

    device = device or os.environ.get(DEVICE_VARIABLE) or settings.device
    gpus = gpus_to_ask_for(settings.slurm, device)
    # A job that was given a GPU and cannot use it must say so, and not measure on the CPU.
    device = "cuda" if gpus and device in (None, "auto") else device
    usual = "standard" if gpus and device != "cpu" else "smoke"
    tier = tier or os.environ.get(TIER_VARIABLE) or settings.tier or usual
    with opened_project(side, "cpu", tier, history, **more) as project:
        options = replace(project.run.options, device=device, identity=identity)
        yield Cluster(project, options=options, gpus=gpus)


def limits_of(project: "Project", thresholds: list[str] | None, budget: str | None) -> "Limits":
    from tunewatch.analysis.thresholds import Thresholds
    from tunewatch.tracking.compare import Limits

    chosen = Thresholds.checked(project.settings.thresholds | read_thresholds(thresholds or []))
    if budget is None:
        return Limits(chosen, project.settings.max_pairs)
    if not (seconds := read_seconds("--budget", budget)):
        raise UsageError("--budget 0 would time nothing: give more")
    return Limits(chosen, project.settings.max_pairs, seconds)


def put_report(
    blocks: Iterable["Block"], document: object, as_markdown: bool, output: Path | None
) -> None:
    """Print the `document` if there is one, or else the blocks. `output` gets Markdown."""
    from tunewatch.report.blocks import markdown, show

    blocks = list(blocks)
    if document is not None:
        print_json(document)
    elif as_markdown:
        sys.stdout.write(markdown(blocks))
    else:
        show(blocks)
    if output:
        write_text(output, markdown(blocks))


def require_writable(output: Path | None) -> None:
    """Before hours of measuring."""
    if output:
        with writing_to(output):
            output.parent.mkdir(parents=True, exist_ok=True)
            existed = output.exists()
            output.open("a").close()
            if not existed:
                output.unlink()


def write_text(output: Path, text: str) -> None:
    with writing_to(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8", newline="")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write to {path} ({error.strerror}): name another place"
        ) from error
