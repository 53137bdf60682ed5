"""Arguments in, exit code out."""

import sys

from tunewatch.core.errors import UsageError, printable


def main() -> None:
    try:
        # Every night's last command. Reading no options would take a fifth of its time.
        if sys.argv[1:] == ["publish"]:
            from tunewatch.cli.publishing import publish

            publish()
        else:
            from tunewatch.cli.commands import app

            app(prog_name="tunewatch")
    except KeyboardInterrupt:
        sys.exit(130)
    except UsageError as error:
        print(printable(f"tunewatch: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
