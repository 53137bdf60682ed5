"""Deal with other work on the cores that a case's threads need."""

import contextlib
import functools
import os
import threading
from pathlib import Path

from tunewatch.meters.c_library import c_library


def helpers_waiting() -> float:
    """Return the longest wait of any helper so far, or 0 if the scheduler does not say."""
    waits = []
    for thread in Path("/proc/self/task").glob("*"):
        if thread.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                waits.append(int((thread / "schedstat").read_bytes().split()[1]) / 1e9)
    return max(waits, default=0.0)


def present_core() -> int:
    return int(c_library().sched_getcpu())


def move_to(core: int) -> None:
    """Move this thread to a core, if it may use it. The scheduler is free to move it on."""
    if core in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {core})
        os.sched_setaffinity(0, allowed)


@functools.cache
def stop_spinning() -> None:
    """Have idle helpers sleep at once, or two processes would mostly wait for each other's.

    OpenMP reads its policy only when it is loaded. But GNU's also stops spinning once it has more
    threads than cores, so an idle second team is started.
    """
    import torch

    started = threading.Event()

    def keep_a_team() -> None:
        try:
            torch.ones(1 << 17)
        finally:
            started.set()
        threading.Event().wait()

    threading.Thread(target=keep_a_team, daemon=True).start()
    started.wait()
