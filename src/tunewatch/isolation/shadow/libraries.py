"""The terms on which Python reads its libraries past the shadow.

Importing the stack looks at 50,000 files, and the supervisor takes 50 µs over each. So a process
may ask the kernel directly, for as long as the run has changed no library.
"""

# The filter lets a read through if it names this as its folder, which an absolute path ignores.
DIRECT_FOLDER = 0x7FFF7717
# This names a file of one byte, which stays 0 until the run changes a library.
CHANGED_VARIABLE = "TUNEWATCH_LIBRARIES_CHANGED"


def is_library(path: str) -> bool:
    """Say whether a path lies in Python's standard library or among installed packages."""
    return "/lib/python3" in path
