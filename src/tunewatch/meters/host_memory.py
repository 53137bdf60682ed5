"""The host's memory: this process's peak and live bytes, and what is left for others."""

import contextlib
import ctypes
import re
import resource
import sys
from pathlib import Path

from tunewatch.meters.c_library import c_library

# These are the names and numbers of malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# Python keeps small objects in arenas of its own, and this is a typical one's size.
_SMALL_OBJECT = 64
_GROUP = Path("/sys/fs/cgroup")


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def peak() -> int:
    """Return the process's peak resident memory."""
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return most if sys.platform == "darwin" else most * 1024


def live() -> int:
    """Return the bytes that are allocated now. Resident memory also moves with fragmentation."""
    library = c_library()
    if not hasattr(library, "mallinfo2"):
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    library.mallinfo2.restype = _MallocInfo
    fields = library.mallinfo2().fields
    mapped, in_heap = fields[4], fields[7]
    return int(mapped + in_heap) + _SMALL_OBJECT * sys.getallocatedblocks()


def available() -> int:
    """Return the bytes that another process could still have, within a container's limit too."""
    kibibytes = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    free = 1024 * int(kibibytes[0])
    with contextlib.suppress(OSError, ValueError):
        used = re.findall(r"^anon (\d+)", (_GROUP / "memory.stat").read_text(), re.MULTILINE)
        free = min(free, int((_GROUP / "memory.max").read_text()) - sum(map(int, used)))
    return free


def keep_what_is_freed() -> None:
    """Have glibc reuse freed blocks of up to 32 MiB, as a GPU's allocator does.

    Whether it gives them back to the kernel depends on the heap's chance layout. The page faults
    that follow make equal processes differ by 10% and more.
    """
    c_library().mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    c_library().mallopt(_M_TRIM_THRESHOLD, -1)
