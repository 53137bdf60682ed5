"""Find and read asv.conf.json, without importing asv."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import json5

from tunewatch.core.errors import UsageError
from tunewatch.core.settings import Settings
from tunewatch.runners.site_folder import ASV_PAGES, site_root

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")


def find_config() -> Path | None:
    """The nearest at or above this folder."""
    here = Path.cwd()
    files = (folder / name for folder in (here, *here.parents) for name in CONFIG_NAMES)
    return next(filter(Path.is_file, files), None)


def read_config(file: Path) -> Any:
    """As asv reads it, and also with the byte order marks that Windows editors write."""
    content = file.read_bytes()
    try:
        return json5.loads(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        where = str(error).replace("<string>:", "line ")
        raise UsageError(f"{file.name} is not valid JSON: {where}") from error


@dataclass(frozen=True)
class Places:
    """What can be known of a project without asv or git. `kept` are folders that hold no site."""

    config: Path | None
    project: str
    settings: Settings
    history: Path
    results: Path
    site: Path
    kept: list[Path]
    commit_url: str | None


def find_places() -> Places:
    """Of the nearest project, or else of this folder."""
    file = find_config()
    data = read_config(file) if file else {"html_dir": f"html/{ASV_PAGES}"}
    if not isinstance(data, dict):
        raise UsageError('asv.conf.json must be an object with "version": 1')
    root, settings = file.parent if file else Path.cwd(), Settings.parse(data.get("tunewatch"))

    def text(key: str, default: str) -> str:
        if not isinstance(value := data.get(key) or default, str):
            raise UsageError(f"asv.conf.json: {key!r} must be a name, not {json.dumps(value)}")
        return value

    results = root / text("results_dir", "results")
    return Places(
        file,
        text("project", "tunewatch"),
        settings,
        root / Path(settings.history).expanduser(),
        results,
        site_root(root / text("html_dir", "html")),
        [results, root / text("benchmark_dir", "benchmarks")],
        text("show_commit_url", "") or None,
    )


def history_folder() -> Path:
    """Where the nearest project keeps its records."""
    return find_places().history
