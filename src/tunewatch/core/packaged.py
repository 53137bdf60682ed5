"""Find the folders that ship from outside src/, in the wheel or in a checkout."""

import importlib.util
from pathlib import Path


def built_in_benchmarks() -> Path:
    package = importlib.util.find_spec("tunewatch.benchmarks")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent


def front_end() -> Path:
    package = Path(__file__).parents[1]
    if (package / "html").is_dir():
        return package / "html"
    # An editable install maps the folders outside src/ by their Python files, and html/ has none.
    return built_in_benchmarks().parent / "html"
