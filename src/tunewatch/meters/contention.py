"""Deal with other work on the cores that a case's threads need."""

import functools
import os
import threading

from tunewatch.meters.c_library import c_library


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
    threads than cores, so idle teams of them are started.
    """
    import torch

    def keep_a_team() -> None:
        try:
            torch.ones(1 << 17)
        finally:
            started.release()
        threading.Event().wait()

    started, helpers = threading.Semaphore(0), torch.get_num_threads() - 1
    for _ in range(helpers and max(1, len(os.sched_getaffinity(0)) // helpers - 1)):
        threading.Thread(target=keep_a_team, daemon=True).start()
        started.acquire()
