"""Turn asv's errors into tunewatch's."""

import contextlib
from collections.abc import Iterator

from asv.util import UserError

from tunewatch.core.errors import UsageError


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """Give asv's errors exit code 2. Its own code, 1, would read as a regression."""
    try:
        yield
    except UserError as error:
        message = " ".join(str(error).split())
        if message == "Interrupted.":
            raise KeyboardInterrupt from error
        raise UsageError(message) from error
