"""Name the guard where an error may come from it, as the kernel's own words do not."""

import errno
import os

from tunewatch.isolation.sandbox import ISOLATION_VARIABLE, WRITES_VARIABLE, Isolation

# overlayfs gives these for what it cannot cover or copy, and the shadow for what it cannot move.
_REFUSALS = [os.strerror(code) for code in (errno.EROFS, errno.EOVERFLOW, errno.EXDEV)]


def with_refusal(reason: str, output: str) -> str:
    """Add to the reason of a failure, if it or the run's output has one of the guard's errors."""
    refusal = next((text for text in _REFUSALS if text in f"{reason} {output}"), None)
    if refusal is None:
        return reason
    return (
        f'{reason}; "{refusal}" may come from tunewatch\'s guard: set {ISOLATION_VARIABLE}='
        f"{Isolation.SHADOW}, or name the folder in {WRITES_VARIABLE} to let it really change"
    )
