"""Temporary folders. Each is named after its process, so that a killed one's can be removed."""

import contextlib
import hashlib
import os
import platform
import shutil
import tempfile
from pathlib import Path


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    prefix = f"{_prefix()}{os.getpid()}-"
    return tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)


def remove_abandoned_folders(ended: int | None = None) -> None:
    """Remove the folders whose process is gone, and those of the process that has just `ended`."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix()}[0-9]*-*"):
        owner = folder.name.removeprefix(_prefix()).partition("-")[0]
        if owner.isdecimal() and (int(owner) == ended or _is_gone(int(owner))):
            shutil.rmtree(folder, ignore_errors=True)


def _prefix() -> str:
    """Name this host and container, as others that share the folder have other processes."""
    container = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    place = hashlib.sha256(f"{platform.node()} {container}".encode()).hexdigest()[:6]
    return f"tunewatch-{place}-"


def _is_gone(process: int) -> bool:
    with contextlib.suppress(PermissionError, OverflowError):
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return True
    return False
