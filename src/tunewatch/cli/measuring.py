"""The commands that measure. Each passes its options, by name, to the API."""

import functools
import sys
from typing import Annotated, Any

import typer

from tunewatch.cli import options
from tunewatch.cli.output import finish, print_result
from tunewatch.core.errors import printable


def run(
    context: typer.Context,
    commits: Annotated[
        str | None, typer.Argument(metavar="[RANGE]", help="Such as HEAD~3..HEAD, or HEAD.")
    ] = None,
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    warmup: options.Warmup = None,
    repeat: options.Repeat = None,
    flush_l2: options.FlushL2 = True,
    cooldown: options.Cooldown = None,
    print_model: options.PrintModel = False,
    history: options.HistoryFolder = None,
    as_json: options.AsJson = False,
    executor: options.ExecutorName = None,
) -> None:
    """Measure a range of commits, or without one the working tree."""
    from tunewatch.api import measuring

    finish(measuring.run(**_keywords(context)), as_json)


def sweep(
    context: typer.Context,
    package: str,
    versions: Annotated[list[str], typer.Argument(metavar="V... | A..B")],
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    fresh: options.Fresh = False,
    threshold: options.Threshold = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.AsJson = False,
    executor: options.ExecutorName = None,
) -> None:
    """Measure one package across its releases. It resumes where it stopped."""
    from tunewatch.api import measuring

    finish(measuring.sweep(**_keywords(context)), as_json, as_markdown)


def compare(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="installed, or such as peft==0.19.1,commit=HEAD~1.")],
    new: Annotated[str, typer.Argument(help="Likewise. Also peft==latest and peft@git+URL@REF.")],
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.AsJson = False,
    executor: options.ExecutorName = None,
) -> None:
    """Measure two sides together, and give a verdict on every case and metric."""
    from tunewatch.api import measuring

    finish(measuring.compare(**_keywords(context)), as_json, as_markdown)


def blame(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="A side, as for compare.")],
    new: Annotated[str, typer.Argument(help="Likewise.")],
    bench: options.Bench = None,
    metric: Annotated[
        str | None, typer.Option(help="Only this one. By default, all that changed.")
    ] = None,
    repo: Annotated[
        list[str] | None, typer.Option(metavar="[PACKAGE=]URL", help="Build commits from here.")
    ] = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    threshold: options.Threshold = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop narrowing down after this, as 20min.")
    ] = None,
    fresh: options.Fresh = False,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.AsJson = False,
) -> None:
    """Name the package, release, commit and operators behind a change between two sides."""
    from tunewatch.api import measuring

    consent = _ask_consent if sys.stdin.isatty() and sys.stderr.isatty() else None
    finish(measuring.blame(**_keywords(context), consent=consent), as_json, as_markdown)


def nightly(
    bench: options.Bench = None,
    param: options.Param = None,
    cases: options.CasesFile = None,
    zip: options.Zip = False,
    with_: options.With = None,
    tier: options.Tier = None,
    device: options.DeviceName = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    history: options.HistoryFolder = None,
    as_markdown: options.Markdown = False,
    output: options.Output = None,
    as_json: options.AsJson = False,
    executor: options.ExecutorName = None,
) -> None:
    """Try new releases and commits against the last accepted stack, advise, and publish."""
    from tunewatch.api.nightly import nightly
    from tunewatch.api.opening import begin, options_of

    result = nightly(
        begin(),
        options_of(with_, device, tier, history, resume=True),
        functools.partial(print_result, as_json=as_json, as_markdown=as_markdown),
        bench=bench,
        param=param,
        cases=cases,
        zip=zip,
        threshold=threshold,
        budget=budget,
        output=output,
        executor=executor,
    )
    raise typer.Exit(result.exit_code)


def _keywords(context: typer.Context) -> dict[str, Any]:
    """Return a command's options, without those that only say how to print the result."""
    printing = ("as_json", "as_markdown")
    return {name: value for name, value in context.params.items() if name not in printing}


def _ask_consent(package: str, address: str) -> bool:
    question = f"{package} says that its source is at {address}. Build and run its commits?"
    return typer.confirm(printable(question), err=True)
