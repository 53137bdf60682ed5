"""The command line: it reads arguments, prints results and sets the exit code."""

import sys

from tunewatch.core.endings import exit_code_of


def main() -> None:
    if code := exit_code_of(_run_command):
        sys.exit(code)


def _run_command() -> None:
    # This runs every night, and parsing its options would take a fifth of its time.
    if sys.argv[1:] == ["publish"]:
        from tunewatch.cli.upkeep import publish

        publish()
    else:
        from tunewatch.cli.commands import app, split_at_script

        own, command = split_at_script(sys.argv[1:])
        app(own, prog_name="tunewatch", obj=command)
