"""Say where tunewatch runs."""

import importlib.util
import sys

from tunewatch.core.errors import UsageError

OLDEST_TORCH = (2, 4)


def require_supported_system() -> None:
    if sys.platform == "win32" or importlib.util.find_spec("fcntl") is None:
        raise UsageError("it runs on Linux, and on Windows only inside WSL 2")
