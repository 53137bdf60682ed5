"""Cached folders that exist whole or not at all."""

import contextlib
import hashlib
import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def build_once(folder: Path, build: Callable[[Path], None]) -> None:
    """Have `build` fill a draft of `folder`, unless another run already has."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        if folder.exists():
            return
        draft = folder.parent / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            build(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def prune(parent: Path, keep: int = 0, unused_seconds: float = 0) -> list[int]:
    """Delete all but the `keep` most recently used, if unused so long. Gives their sizes."""
    sizes = []
    with contextlib.suppress(FileNotFoundError):
        by_use = sorted(parent.glob("[!.]*"), key=lambda each: each.stat().st_mtime, reverse=True)
        for folder in by_use[keep:]:
            if time.time() - folder.stat().st_mtime >= unused_seconds:
                # It is renamed first, as a half-deleted folder must not pass for a whole one.
                stale = folder.rename(folder.with_name(f".stale-{folder.name}"))
                sizes.append(sum(each.lstat().st_size for each in stale.rglob("*")))
                shutil.rmtree(stale)
    return sizes
