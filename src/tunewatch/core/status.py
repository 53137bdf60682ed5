"""How the measurement of a case ended."""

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


class Skip(NotImplementedError):
    """Raised by `build` for a case that cannot run here. The message is the reason."""
