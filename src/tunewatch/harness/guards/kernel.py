"""The Linux calls that guard a run, and that Python does not offer."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
# Landlock's calls have these numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
# These are the rights to write to a file, and to remove or make any kind of entry.
_WRITE_RIGHTS = 0b1_1111_1111_0010
# Version 2 added the right to move a file between folders, and version 3 to truncate one.
_LATER_RIGHTS = {2: 1 << 13, 3: 1 << 14}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def landlock_version() -> int:
    """Return the version of Landlock that this kernel offers, or 0."""
    return max(0, int(_LIBC.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """Have the kernel refuse every other write of this process and its children, if it can."""
    if not (version := landlock_version()):
        return
    rights = _WRITE_RIGHTS + sum(bit for since, bit in _LATER_RIGHTS.items() if version >= since)
    rules = _checked(_CREATE_RULESET, struct.pack("=Q", rights), ctypes.c_size_t(8), 0)
    for folder in filter(os.path.isdir, folders):
        handle = os.open(folder, os.O_PATH)
        _checked(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)
    _set_option(_PR_SET_NO_NEW_PRIVS)
    _checked(_RESTRICT_SELF, rules, 0)
    os.close(rules)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, so that none gets away."""
    if sys.platform == "linux":
        _set_option(_PR_SET_CHILD_SUBREAPER)


def signal_when_orphaned(number: int) -> None:
    """Have the kernel send this process a signal when its parent ends."""
    if sys.platform == "linux":
        _set_option(_PR_SET_PDEATHSIG, number)


def swap(one: Path, other: Path) -> bool:
    """Exchange two entries in one move, and say whether the file system could."""
    return not _LIBC.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)


def _set_option(option: int, value: int = 1) -> None:
    _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _checked(*arguments: object) -> int:
    if (result := int(_LIBC.syscall(*arguments))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
