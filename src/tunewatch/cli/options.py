"""The options that commands share, and how their text is read."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunewatch.core.errors import UsageError
from tunewatch.core.settings import MAX_BUDGET

if TYPE_CHECKING:
    from tunewatch.suite.overrides import Overrides

MAX_CALLS = 100_000
_SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0}
_AMOUNT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?) *(ms|s|min)?", re.ASCII)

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
Params = Annotated[
    list[str] | None,
    typer.Option(
        "--param", "-p", metavar="NAME=A,B", help="A parameter's values. May be repeated."
    ),
]
CasesFile = Annotated[
    Path | None,
    typer.Option("--cases", metavar="FILE.yaml", help="The same from a file. --param wins."),
]
Zip = Annotated[bool, typer.Option("--zip", help="Pair the lists up instead of multiplying them.")]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with", metavar="SIDE", help="Other versions than the installed, as peft==0.19.1."
    ),
]
Warmup = Annotated[
    str | None, typer.Option(metavar="N|TIME", help="Warm up for so many calls, or for 500ms.")
]
Repeat = Annotated[
    str | None, typer.Option(metavar="N|TIME", help="Take so many samples, or sample for 2s.")
]
FlushL2 = Annotated[bool, typer.Option(help="Empty the GPU's L2 cache before each device_time.")]
Cooldown = Annotated[str | None, typer.Option(metavar="TIME", help="Rest between cases, as 5s.")]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(
        "--threshold", metavar="[METRIC=]SIZE", help="The least change that matters, as 5%."
    ),
]
Budget = Annotated[
    str | None, typer.Option(metavar="TIME", help="For a comparison's pairs, as 10min.")
]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown instead of tables.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write Markdown, here.")
]
Executor = Annotated[str | None, typer.Option(help="local, or slurm to spread it over jobs.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure again what has a record.")]
PrintModel = Annotated[bool, typer.Option("--print-model", help="Print each model's modules.")]


def read_overrides(params: list[str] | None, file: Path | None, paired: bool) -> "Overrides":
    from tunewatch.suite.cases_file import read_cases_file
    from tunewatch.suite.overrides import Overrides, parse_options

    given = parse_options(params or [])
    return Overrides([grid | given for grid in (read_cases_file(file) if file else [{}])], paired)


def read_effort(warmup: str | None, repeat: str | None, flush_l2: bool) -> dict[str, Any]:
    """The fields of `Effort` that the options set."""
    fields: dict[str, Any] = {"flush_l2": flush_l2}
    if warmup is not None:
        amount = _count_or_seconds("--warmup", warmup)
        fields["warmup_calls" if isinstance(amount, int) else "warmup"] = amount
    if repeat is not None:
        amount = _count_or_seconds("--repeat", repeat)
        if not amount:
            raise UsageError(f"--repeat {repeat} would measure nothing: ask for more")
        if isinstance(amount, int):
            fields |= {"min_samples": amount, "max_samples": amount}
        else:
            fields |= {"budget": amount, "precision": 0, "min_samples": 1, "max_samples": MAX_CALLS}
    return fields


def read_seconds(option: str, text: str | None) -> float:
    return 0.0 if text is None else _count_or_seconds(option, text, bare_unit="s")


def read_thresholds(texts: list[str]) -> dict[str, float]:
    """Each is METRIC=SIZE, or a size alone for both clocks. A size is 5% or 0.05."""
    chosen: dict[str, float] = {}
    for text in texts:
        metric, _, size = text.replace(" ", "").rpartition("=")
        match = re.fullmatch(r"(\d*\.?\d+)(%?)", size, re.ASCII)
        share = float(match[1]) / (100 if match[2] else 1) if match else 0
        # A bare 5 or 1.05 is far likelier a slip than a threshold of 500% or 105%.
        if not (share and match and (match[2] or share < 1)):
            raise UsageError(f"--threshold {text!r} is not understood: write 5%, or peak_memory=2%")
        chosen |= dict.fromkeys([metric] if metric else ["time", "device_time"], share)
    return chosen


def _count_or_seconds(option: str, text: str, bare_unit: str | None = None) -> int | float:
    wanted = "a time such as 500ms or 2s"
    wanted = wanted if bare_unit else f"a count such as 20, or {wanted}"
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match:
        raise UsageError(f"{option} {text!r} is not understood: give {wanted}")
    number, unit = float(match[1]), match[2] or bare_unit
    if unit:
        if number * _SECONDS[unit] > MAX_BUDGET:
            raise UsageError(f"{option} {text} is over the limit of {MAX_BUDGET} s: ask for less")
        return number * _SECONDS[unit]
    if number > MAX_CALLS:
        raise UsageError(f"{option} {text} is over the limit of {MAX_CALLS:,} calls: ask for fewer")
    if number % 1:
        raise UsageError(f"{option} {text} is not a whole count: for seconds write {text}s")
    return int(number)
