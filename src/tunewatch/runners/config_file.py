"""Find and read asv.conf.json, without importing asv."""

import json
from pathlib import Path
from typing import Any

import json5

from tunewatch.core.errors import UsageError
from tunewatch.core.settings import Settings

_NAMES = ("asv.conf.json", "asv.conf.jsonc")


def find_config() -> Path | None:
    """The nearest at or above this folder."""
    here = Path.cwd()
    files = (folder / name for folder in (here, *here.parents) for name in _NAMES)
    return next(filter(Path.is_file, files), None)


def read_config(file: Path) -> Any:
    """As asv reads it, and also with the byte order marks that Windows editors write."""
    content = file.read_bytes()
    try:
        return json5.loads(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        where = str(error).replace("<string>:", "line ")
        raise UsageError(f"{file.name} is not valid JSON: {where}") from error


def history_folder() -> Path:
    """Where the nearest project keeps its records."""
    file = find_config()
    data = read_config(file) if file else {}
    settings = Settings.parse(data.get("tunewatch") if isinstance(data, dict) else None)
    return (file.parent if file else Path.cwd()) / Path(settings.history).expanduser()
