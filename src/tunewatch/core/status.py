"""The ways in which the measurement of a case can end."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    INCOMPATIBLE = "incompatible"
    WRONG = "wrong"
    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    FAILED = "failed"

    @property
    def broken(self) -> bool:
        return self not in (Status.OK, Status.SKIPPED)


# These may not happen again: another process may have taken the memory, a port or the cores.
TRANSIENT = (Status.FAILED, Status.OUT_OF_MEMORY, Status.TIMEOUT)
# A reason with these words blames no release.
LEFT_BEHIND = "was built for another torch: name a release of it that fits in the side"


class Skip(NotImplementedError):
    """An exception for `build` to raise if a case cannot run here. The message is the reason."""
