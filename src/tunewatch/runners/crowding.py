"""Ask Linux's scheduler whether other work keeps a pair's threads from their cores.

On crowded cores, threads that spin while they wait for each other take up to a hundred times as
long on both sides. That would hide any change. So the pair's turns so far are discarded, and the
pair goes on with threads that sleep. Turns are never discarded because of their own times.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tunewatch.core.machine import usable_cores

# Threads that wake from a freeze may wait for one tick of the scheduler, even on idle cores.
_WAKING_SECONDS = 0.004
# Threads may wait for this share of a turn. A thread that shares its core waits twice as long.
_WAITING_SHARE = 0.25
# The waiting beyond that share must add up to this, as less may come from one stray task.
_LEAST_WAIT_SECONDS = 0.1
# The new side has lost parallelism if its helper threads' share of the work falls by this much.
_LOST_SHARE = 0.15


class _Thread(NamedTuple):
    is_helper: bool
    ran: float
    waited: float


class Crowding:
    """What the scheduler has shown during the turns of two sides."""

    def __init__(self, has_begun: bool = False) -> None:
        self.has_begun = has_begun
        self._excess_wait = 0.0
        self._ran = Counter[tuple[int, bool]]()

    @contextlib.contextmanager
    def watching(self, side: int, pids: Sequence[int]) -> Iterator[None]:
        """Watch these processes during one turn of a side."""
        before, began = _threads_of(pids), time.monotonic()
        yield
        seconds, waited, ran = time.monotonic() - began, 0.0, 0.0
        for number, now in _threads_of(pids).items():
            then = before.get(number, _Thread(now.is_helper, 0, 0))
            waited += now.waited - then.waited
            ran += now.ran - then.ran
            self._ran[side, now.is_helper] += round(1e6 * (now.ran - then.ran))
        # Threads also wait for their own side, as for a DataLoader's worker, and that is a real
        # cost. Other work can have taken only the time that the side left on the cores.
        waited_for_others = min(waited, len(usable_cores()) * seconds - ran)
        allowed = _WAKING_SECONDS + _WAITING_SHARE * seconds
        self._excess_wait = max(0, self._excess_wait + waited_for_others - allowed)

    def begins_now(self) -> bool:
        """Say whether the cores have just turned out to be crowded. This is true at most once."""
        if self.has_begun or self._excess_wait < _LEAST_WAIT_SECONDS:
            return False
        self.has_begun = True
        self._ran.clear()
        return True

    @property
    def is_fair(self) -> bool:
        """Whether the pair's turns may be judged.

        Crowded cores hide the gain from threads. So a crowded pair is dropped if the new side
        leaves clearly less work to its helper threads than the old side does.
        """
        old, new = (
            self._ran[side, True] / max(1, self._ran[side, True] + self._ran[side, False])
            for side in (0, 1)
        )
        return not self.has_begun or old - new < _LOST_SHARE


def _threads_of(pids: Sequence[int]) -> dict[str, _Thread]:
    """Return the seconds that each thread has run, and has waited for a core, where Linux tells."""
    threads = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for folder in Path(f"/proc/{pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    ran, waited, _ = map(int, (folder / "schedstat").read_bytes().split())
                    threads[folder.name] = _Thread(folder.name != str(pid), ran / 1e9, waited / 1e9)
    return threads
