"""Send the paths of Python's file functions, and of the stack's native ones, into the shadow."""

import builtins
import contextlib
import functools
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from tunewatch.harness.guards.shadow import Shadow
from tunewatch.harness.watching.patches import wrap_on_import

Function = Callable[..., Any]
Route = Callable[[str], str]

# Each of these opens its path in native code. The number is the path's place among the arguments.
_NATIVE_WRITERS = {
    "torch.serialization:_open_zipfile_writer_file.__init__": (1, "name"),
    "safetensors:serialize_file": (1, "filename"),
    "tokenizers:Tokenizer.save": (1, "path"),
    "sqlite3:connect": (0, "database"),
    "h5py:File.__init__": (1, "name"),
    "pyarrow.parquet.core:ParquetWriter.__init__": (1, "where"),
}
_NATIVE_READERS = {
    "torch.storage:UntypedStorage.from_file": (0, "filename"),
    "safetensors.torch:safe_open": (0, "filename"),
    "safetensors:safe_open": (0, "filename"),
    "tokenizers:Tokenizer.from_file": (0, "path"),
    "pyarrow:memory_map": (0, "path"),
    "pyarrow.parquet:read_table": (0, "source"),
    "sentencepiece:SentencePieceProcessor.LoadFromFile": (1, "arg"),
}
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Redirection:
    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        # Importing the stack reads thousands of files, which no run changes.
        libraries = [path for path in sys.path if any(Path(path).glob("*.dist-info"))]
        self._libraries = tuple(f"{path}/" for path in libraries if path.startswith("/"))

    def install(self) -> None:
        shadow, entry = self._shadow, self._shadow.for_entry
        routes: dict[str, list[Route]] = {
            **{name: [shadow.for_reading] for name in ("access", "listdir", "statvfs")},
            **{name: [self._unfollowed] for name in ("lstat", "readlink")},
            **{name: [entry] for name in ("mkdir", "mkfifo", "remove", "unlink")},
            **{name: [shadow.for_writing] for name in ("chmod", "chown", "utime", "truncate")},
            **{name: [entry, self._replaced] for name in ("rename", "replace")},
            **{name: [shadow.for_writing] for name in ("setxattr", "removexattr")},
            **{name: [shadow.for_reading] for name in ("getxattr", "listxattr")},
            **{name: [shadow.for_folder] for name in ("chdir", "rmdir")},
            "stat": [shadow.for_reading],
            "link": [shadow.for_writing, entry],
            "symlink": [self._link_target, entry],
        }
        for name, own in routes.items():
            keywords = ["src", "dst"] if len(own) == 2 else ["path"]
            places = [(n, keywords[n], route) for n, route in enumerate(own)]
            _replace_in_os(name, self._routed(getattr(os, name), *places))
        _replace_in_os("open", self._low_level_open(os.open))
        _replace_in_os("scandir", self._scandir(os.scandir))
        vars(builtins)["open"] = vars(io)["open"] = self._open(io.open)
        # This module was imported with shutil, and has kept the plain function.
        wrap_on_import("bz2:_builtin_open", lambda _: io.open)
        vars(shutil)["rmtree"] = self._rmtree(shutil.rmtree)
        for table, route in (
            (_NATIVE_WRITERS, shadow.for_writing),
            (_NATIVE_READERS, shadow.for_reading),
        ):
            for name, place in table.items():
                wrap_on_import(name, functools.partial(self._native, place=(*place, route)))

    def _native(self, function: Function, place: tuple[int, str, Route]) -> Function:
        return self._routed(function, place)

    def _routed(self, function: Function, *places: tuple[int, str, Route]) -> Function:
        """Wrap a function. Each place has a path's position, its keyword and its route."""

        @functools.wraps(function, updated=())
        def routed(*arguments: Any, **options: Any) -> Any:
            given = list(arguments)
            for position, keyword, route in places:
                if position < len(given):
                    given[position] = self._place(given[position], route, options)
                elif keyword in options:
                    options[keyword] = self._place(options[keyword], route, options)
            return function(*given, **options)

        return routed

    def _place(self, path: Any, route: Route, options: dict[str, Any]) -> Any:
        if self._shadow.is_working or not isinstance(path, str | bytes | os.PathLike):
            return path
        text = os.fsdecode(path)
        if text.startswith(self._libraries) and route in (
            self._shadow.for_reading,
            self._unfollowed,
        ):
            return path
        # These name no file: the empty path, and SQLite's database in memory or by address.
        if not text or text == ":memory:" or text.startswith("file:") or "://" in text:
            return path
        handles = [value for key, value in options.items() if key.endswith("dir_fd") and value]
        with self._shadow.working():
            if handles and route != self._link_target:
                text = str(Path(f"/proc/self/fd/{handles[0]}").readlink() / text)
            if options.get("follow_symlinks") is False and route == self._shadow.for_reading:
                route = self._unfollowed
            place = route(text)
        return os.fsencode(place) if isinstance(path, bytes) else place

    def _unfollowed(self, path: str) -> str:
        """Return an entry itself. A stand-in must look like its original, and not like a link."""
        place = self._shadow.for_reading(path)
        return self._shadow.original_of(place) or place

    def _replaced(self, path: str) -> str:
        """Return a rename's destination. Only a real folder can be replaced by a folder."""
        place = self._shadow.for_entry(path)
        original = self._shadow.original_of(place)
        is_folder = original and stat.S_ISDIR(os.lstat(original).st_mode)
        return self._shadow.for_folder(path) if is_folder else place

    def _link_target(self, path: str) -> str:
        return self._shadow.root + self._shadow.outside(path) if path.startswith("/") else path

    def _opening(self, writes: bool, keep: bool) -> Route:
        if writes:
            return functools.partial(self._shadow.for_writing, keep=keep)
        return self._shadow.for_reading

    def _open(self, function: Function) -> Function:
        @functools.wraps(function)
        def open_in_shadow(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
            route = self._opening(bool(set(mode) & set("wxa+")), keep="w" not in mode)
            return function(self._place(file, route, {}), mode, *arguments, **options)

        # Libraries keep `open` as a class's attribute, where a function would become a method.
        return staticmethod(open_in_shadow)

    def _low_level_open(self, function: Function) -> Function:
        def open_in_shadow(path: Any, flags: int, *arguments: Any, **options: Any) -> Any:
            route = self._opening(bool(flags & _WRITING_FLAGS), keep=not flags & os.O_TRUNC)
            if flags & os.O_NOFOLLOW and not flags & _WRITING_FLAGS:
                route = self._unfollowed
            return function(self._place(path, route, options), flags, *arguments, **options)

        return open_in_shadow

    def _rmtree(self, function: Function) -> Function:
        @functools.wraps(function)
        def remove_in_shadow(path: Any, *arguments: Any, **options: Any) -> None:
            place = self._place(path, self._replaced, options)
            # It removes the stand-ins inside, and never follows one.
            with self._shadow.working():
                function(place, *arguments, **options)

        return remove_in_shadow

    def _scandir(self, function: Function) -> Function:
        def scan_in_shadow(path: Any = ".") -> Any:
            place = self._place(path, self._shadow.for_reading, {})
            if self._shadow.is_working or not isinstance(place, str) or place is path:
                return function(place)
            with self._shadow.working():
                inside = os.path.realpath(place)
            if not inside.startswith(self._shadow.root) and inside == os.path.realpath(path):
                return function(path)
            return _Listing(_Entry(os.fspath(path), name) for name in os.listdir(path))  # noqa: PTH208

        return scan_in_shadow


class _Entry:
    """A replacement for `os.DirEntry`, which would show a stand-in as a link."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)  # noqa: PTH118

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)  # noqa: PTH116

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, follow_symlinks=False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: Callable[[int], bool], follow_symlinks: bool) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return kind(self.stat(follow_symlinks=follow_symlinks).st_mode)
        return False


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    """A replacement for what `os.scandir` returns."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        """Do nothing, as no file is open."""

    __exit__ = close


def _replace_in_os(name: str, function: Function) -> None:
    """Replace a function of `os`, also in the sets that say which options it supports."""
    # As a static method it can be a class's attribute, as the built-in function can.
    replacement = staticmethod(function)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if getattr(os, name) in able:
            able.add(replacement)
    setattr(os, name, replacement)
