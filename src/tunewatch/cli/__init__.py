"""The command line: it reads arguments, prints results and sets the exit code."""

import sys

from tunewatch.core.errors import Error, printable
from tunewatch.core.stopping import signal_code


def main() -> None:
    try:
        # This runs every night, and parsing its options would take a fifth of its time.
        if sys.argv[1:] == ["publish"]:
            from tunewatch.cli.upkeep import publish

            publish()
        else:
            from tunewatch.cli.commands import app, split_at_script

            own, command = split_at_script(sys.argv[1:])
            app(own, prog_name="tunewatch", obj=command)
    except KeyboardInterrupt as stop:
        sys.exit(signal_code(stop))
    except Error as error:
        print(printable(f"tunewatch: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
