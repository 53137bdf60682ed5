"""The options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only cases that match, as in asv. May be repeated."
    ),
]
Tier = Annotated[
    str | None,
    typer.Option(help="smoke, standard or full. By default standard with a GPU, else smoke."),
]
DeviceName = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")]
HistoryFolder = Annotated[
    Path | None, typer.Option("--history", metavar="DIR", help="Where records are kept.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of tables.")]
Param = Annotated[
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
Threshold = Annotated[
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
ExecutorName = Annotated[str | None, typer.Option(help="local, or slurm to spread it over jobs.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure again what has a record.")]
PrintModel = Annotated[bool, typer.Option("--print-model", help="Print each model's modules.")]
