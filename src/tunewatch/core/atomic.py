"""Write files that appear whole or not at all, whoever else is writing them."""

import contextlib
import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """Replace a file in one step, or leave it as it was. A `durable` one survives a power cut."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
