"""What commands share: opening the project, and putting results out."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunewatch.core.errors import UsageError

if TYPE_CHECKING:
    from tunewatch.runners.asv_plugin.project import Project


@contextlib.contextmanager
def opened_project(**chosen: Any) -> Iterator["Project"]:
    """`chosen` are fields of `Options`. The current folder is the project's meanwhile."""
    from tunewatch.runners.asv_plugin.project import open_project
    from tunewatch.runners.run import Options

    # asv writes its progress to standard output, which is for results alone.
    with contextlib.redirect_stdout(sys.stderr), open_project(Options(**chosen)) as project:
        yield project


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
