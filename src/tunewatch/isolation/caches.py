"""Keep what a run has added to the caches of downloads, compiled kernels and bytecode."""

import contextlib
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from tunewatch.isolation.sandbox import Sandbox, lies_in

# These are known by their names wherever they lie, since a script may choose its cache itself.
_HUB_DOWNLOAD = (
    r".*/(models|datasets|spaces|kernels)--[^/]+/(blobs|snapshots|refs|trees|\.no_exist)/.+"
)
_HUB_SHARED_BLOB = r".*/blobs/([0-9a-f]{2}/[0-9a-f]{64}(\.refs)?|\.huggingface-shared-blobs)"
_BYTECODE = r".*/(site|dist)-packages/(.+/)?__pycache__/[^/]+\.pyc"
# A run is ended wherever it is, and a lock that it has left would hold up the user's next run.
_UNFINISHED = re.compile(r".*(\.incomplete|[./]lock|\.tmp|/tmp\.[^/]*/.*)")


class Caches:
    """The caches that a run has with these variables, when it starts in the folder `project`."""

    def __init__(self, variables: Mapping[str, str], project: str) -> None:
        def folder(name: str, default: Path) -> Path:
            return Path(project, os.path.expanduser(variables.get(name) or default))

        home = folder("HOME", Path.home())
        cache = folder("XDG_CACHE_HOME", home / ".cache")
        folders = [
            folder("TORCH_HOME", cache / "torch") / "hub",
            folder("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"),
            folder("PYTORCH_KERNEL_CACHE_PATH", cache / "torch/kernels"),
            folder("TRITON_CACHE_DIR", folder("TRITON_HOME", home) / ".triton/cache"),
        ]
        without_default = ("TORCHINDUCTOR_CACHE_DIR", "PYTHONPYCACHEPREFIX")
        folders += (folder(name, home) for name in without_default if variables.get(name))
        # A folder that holds the project or the home holds more than a cache.
        real = [os.path.realpath(each) for each in folders]
        own = [each for each in real if not lies_in(project, each) and not lies_in(str(home), each)]
        temporary = os.path.realpath(variables.get("TMPDIR") or tempfile.gettempdir())
        patterns = [
            *(f"{re.escape(each)}/.+" for each in own),
            f"{re.escape(temporary)}/torchinductor_[^/]+/.+",
            rf"{re.escape(os.path.realpath(sys.base_prefix))}/lib/.*__pycache__/[^/]+\.pyc",
            _HUB_DOWNLOAD,
            _HUB_SHARED_BLOB,
            _BYTECODE,
        ]
        self._entry = re.compile("|".join(patterns), re.DOTALL)

    def keep_new_entries(self, sandbox: Sandbox) -> None:
        """Move a finished run's new entries into the real caches. None that exists is replaced."""
        for original, layer in sandbox.layers():
            for place in _files_in(layer):
                path = original.rstrip("/") + place.removeprefix(layer)
                is_finished = self._entry.fullmatch(path) and not _UNFINISHED.fullmatch(path)
                if is_finished and path not in sandbox.replaced:
                    # A cache that is full or read-only goes without.
                    with contextlib.suppress(OSError):
                        _add(place, path)


def _files_in(layer: str) -> Iterable[str]:
    """List files and links. A download comes before the links to it, as "blobs" sorts first."""
    walked = (f"{folder}/{name}" for folder, _, names in os.walk(layer) for name in names)
    return sorted(walked)


def _add(place: str, path: str) -> None:
    mode = os.lstat(place).st_mode
    if os.path.lexists(path) or not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        return
    # A file that the run has only renamed has its content in the original.
    if any("overlay.metacopy" in name for name in os.listxattr(place, follow_symlinks=False)):
        return
    folder = os.path.dirname(path)
    # Bytecode is of no use if the run has also made its package.
    if folder.endswith("/__pycache__") and not os.path.isdir(os.path.dirname(folder)):
        return
    os.makedirs(folder, exist_ok=True)
    draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
    try:
        shutil.move(place, draft)
        os.rename(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
