"""Arguments in, exit code out."""

import sys

from tunewatch.core.errors import UsageError, printable


def main() -> None:
    from tunewatch.cli.commands import app

    try:
        app(prog_name="tunewatch")
    except UsageError as error:
        print(printable(f"tunewatch: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
