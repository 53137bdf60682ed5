"""Turn asv's errors into tunewatch's."""

import contextlib
from collections.abc import Iterator

from asv.util import ProcessError, UserError

from tunewatch.core.errors import UsageError
from tunewatch.core.secrets import scrubbed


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
    except ProcessError as error:
        said = " ".join(str(error.stderr or error).split())
        raise UsageError(f"a program that asv runs has failed ({scrubbed(said)[:300]})") from error
