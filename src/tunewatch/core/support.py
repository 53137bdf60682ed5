"""Say where tunewatch runs."""

import importlib.util
import re
import sys

from tunewatch.core.errors import UsageError
from tunewatch.core.stack import installed_version

OLDEST_TORCH = (2, 4)


def require_supported_system() -> None:
    if sys.platform == "win32" or importlib.util.find_spec("fcntl") is None:
        raise UsageError("it runs on Linux, and on Windows only inside WSL 2")
    if sys.platform != "linux":
        raise UsageError("it runs only on Linux: on a Mac, use a Linux container or machine")


def torch_too_old() -> str | None:
    """Return a sentence if the installed torch is older than any that the meters support."""
    version = installed_version("torch") or ""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not numbers or numbers >= OLDEST_TORCH:
        return None
    return f"torch {version} may fail the meters, which need {'.'.join(map(str, OLDEST_TORCH))}."
