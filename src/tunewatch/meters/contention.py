"""How long this process's helper threads have been ready to run while others had the cores."""

import contextlib
import os
from pathlib import Path


def helpers_waiting() -> float:
    """Seconds so far, of the one that has waited longest; 0 where the scheduler does not say."""
    waits = []
    for file in Path("/proc/self/task").glob("*/schedstat"):
        if file.parent.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                waits.append(int(file.read_bytes().split()[1]) / 1e9)
    return max(waits, default=0.0)
