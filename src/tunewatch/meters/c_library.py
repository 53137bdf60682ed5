"""Reach the C library of this process."""

import ctypes
import functools


@functools.cache
def c_library() -> ctypes.CDLL:
    """Open the library once, as each handle leaves kilobytes behind that would pass for growth."""
    return ctypes.CDLL(None)
