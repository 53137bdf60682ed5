"""Measure how long this process's helper threads have waited for a core."""

import contextlib
import os
from pathlib import Path


def helpers_waiting() -> float:
    """Return the longest wait of any helper so far, or 0 if the scheduler does not say."""
    waits = []
    for file in Path("/proc/self/task").glob("*/schedstat"):
        if file.parent.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                waits.append(int(file.read_bytes().split()[1]) / 1e9)
    return max(waits, default=0.0)
