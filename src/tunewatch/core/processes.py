"""Find and signal all the processes that another one has started."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path


def descendants(ancestor: int) -> list[int]:
    """List a process's children, their children, and so on. Parents come first."""
    children = defaultdict(list)
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            # The program's name stands in brackets, and may hold any character.
            parent = file.read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(file.parent.name))
    found = list(children[ancestor])
    for process in found:
        found += children[process]
    return found


def signal_all(processes: list[int], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)
