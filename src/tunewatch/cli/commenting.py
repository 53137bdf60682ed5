"""The command `comment`."""

from pathlib import Path
from typing import Annotated

import typer

from tunewatch.core.errors import printable


def comment(
    result: Annotated[Path, typer.Argument(metavar="FILE", help="What `compare --json` printed.")],
) -> None:
    """Put a comparison on its GitHub pull request, in the workflow that `init --ci` writes."""
    from tunewatch.api import commenting

    addresses = commenting.comment(result)
    print(printable(" ".join(addresses)) or "No open pull request is at that commit any more.")
