"""Print results."""

import json
import sys
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from tunewatch.api.result import Result


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_result(result: "Result", as_json: bool, as_markdown: bool = False) -> None:
    if as_json:
        print_json(result.to_json())
    elif as_markdown:
        sys.stdout.write(result.to_markdown())
    else:
        result.show()
        return
    result._show_script_output()


def finish(result: "Result", as_json: bool, as_markdown: bool = False) -> NoReturn:
    print_result(result, as_json, as_markdown)
    raise typer.Exit(result.exit_code)
