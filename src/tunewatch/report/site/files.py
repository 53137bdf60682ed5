"""The site's data files. They are scripts, since a page on a disk may not fetch JSON."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

import msgspec

from tunewatch.core.atomic import write_atomically

_START, _END = b"tunewatch.receive(document.currentScript,", b");\n"
_OURS = re.compile(r"[0-9a-f]{20}\.js|\..*\.tmp")


def as_script(payload: bytes) -> bytes:
    return b"".join((_START, payload, _END))


class Parts:
    """The data files that never change, so that an open page can still find the ones it needs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, payload: bytes, identity: bytes | None = None) -> str:
        """Write a part and return its name, which is a digest of `identity` or of the payload."""
        name = hashlib.sha256(identity or payload).hexdigest()[:20]
        write_atomically(self._folder / f"{name}.js", as_script(payload))
        return name

    def put_json(self, data: object) -> str:
        return self.put(msgspec.json.encode(data))

    def get(self, name: str) -> bytes:
        """Read a part, or raise a `ValueError` if it is not whole."""
        content = (self._folder / f"{name}.js").read_bytes()
        if not (content.startswith(_START) and content.endswith(_END)):
            raise ValueError(f"{name}.js is damaged")
        return content[len(_START) : -len(_END)]

    def names(self) -> set[str]:
        files = next(os.walk(self._folder))[2]
        return {name.removesuffix(".js") for name in files if _OURS.fullmatch(name)}

    def keep_only(self, names: Collection[str]) -> None:
        for name in self.names().difference(names):
            (self._folder / (name if name.startswith(".") else f"{name}.js")).unlink()
