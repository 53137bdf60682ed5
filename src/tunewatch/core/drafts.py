"""Files that appear whole or not at all, whoever else is writing them."""

import contextlib
import os
import uuid
from pathlib import Path


def write_whole(path: Path, text: str, durable: bool = True) -> None:
    """If it is `durable`, it survives a power cut too. A failure leaves no draft behind."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
