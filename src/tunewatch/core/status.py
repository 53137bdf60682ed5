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


class Fault(StrEnum):
    """What lies behind a broken status, where that bears on what is done next."""

    # A side's packages could not be installed, or others were imported.
    NOT_INSTALLED = "not_installed"
    # A package was built for another torch than the side's.
    LEFT_BEHIND = "left_behind"
    # cuBLAS, cuDNN or their like gave up, as they do on a full GPU without naming the memory.
    CUDA_LIBRARY = "cuda_library"
    # A script failed after it was shortened or kept from sending, which may be the cause.
    # Its status is `ok`, and it counts as broken only beside a run that has reached its end.
    LATE_FAILURE = "late_failure"


class Skip(NotImplementedError):
    """An exception for `build` to raise if a case cannot run here. The message is the reason."""
