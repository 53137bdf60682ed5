"""The folders in which a run really writes: its own, and the caches of downloads and kernels."""

import os
import site
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tunewatch.harness.guards.shadow import Shadow

_SYSTEM = ("/dev", "/proc", "/sys")
_CACHE_VARIABLES = (
    "HF_HUB_CACHE",
    "HF_XET_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


def cache_variables(given: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Spell out where each library keeps its cache. Relative paths start at `folder`."""
    home = Path(given.get("HOME", "~"))
    cache = Path(given.get("XDG_CACHE_HOME") or home / ".cache")
    hugging_face = Path(given.get("HF_HOME") or cache / "huggingface")
    defaults = (
        given.get("HUGGINGFACE_HUB_CACHE") or hugging_face / "hub",
        hugging_face / "xet",
        cache / "torch",
        cache / "torch_extensions",
        Path(given.get("TRITON_HOME") or home, ".triton", "cache"),
        Path(tempfile.gettempdir(), f"torchinductor_{given.get('USER') or os.getuid()}"),
        home / ".nv" / "ComputeCache",
    )
    return {
        name: str(folder / Path(given.get(name) or default).expanduser())
        for name, default in zip(_CACHE_VARIABLES, defaults, strict=True)
    }


def shadow_of(scratch: str, variables: Mapping[str, str] = os.environ) -> Shadow:
    """Return the shadow of the run that has this scratch folder."""
    caches = [variables[name] for name in _CACHE_VARIABLES if name in variables]
    return Shadow(Path(scratch, "shadow"), [scratch, *_SYSTEM, *caches])


def writable_folders(scratch: str) -> list[str]:
    """List the folders that the kernel lets a run write in. Packages get their bytecode."""
    caches = [os.environ[name] for name in _CACHE_VARIABLES]
    packages = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    bytecode = [sys.pycache_prefix] if sys.pycache_prefix else [*packages, *site.getsitepackages()]
    return [scratch, *_SYSTEM, *caches, *bytecode]
