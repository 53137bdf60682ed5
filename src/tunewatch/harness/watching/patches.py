"""Change a library as soon as the script imports it, without importing it first."""

import contextlib
import functools
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], object]
Function = Callable[..., Any]


class _Notifier:
    """An import finder that finds nothing itself, and acts once a module has run."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = defaultdict(list)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_act(module: ModuleType) -> None:
                run(module)
                for action in self.actions.pop(module.__name__, []):
                    action(sys.modules[module.__name__])

            setattr(spec.loader, "exec_module", run_and_act)  # noqa: B010
        return spec


@functools.cache
def _notifier() -> _Notifier:
    sys.meta_path.insert(0, notifier := _Notifier())
    return notifier


def after_import(module: str, action: Action) -> None:
    """Call `action` with a module once it is imported, or now if it is."""
    if module in sys.modules:
        action(sys.modules[module])
    else:
        _notifier().actions[module].append(action)


def wrap_on_import(name: str, wrapper: Callable[[Any], Any]) -> None:
    """Replace "module:Class.function" by `wrapper(function)`, if this release has the function."""
    module, _, path = name.partition(":")
    *owners, attribute = path.split(".")

    def wrap(owner: Any) -> None:
        for part in owners:
            owner = getattr(owner, part, None)
        if function := getattr(owner, attribute, None):
            is_static = isinstance(inspect.getattr_static(owner, attribute, None), staticmethod)
            wrapped = wrapper(function)
            setattr(owner, attribute, staticmethod(wrapped) if is_static else wrapped)

    after_import(module, wrap)


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute of a class or a module for a block. The attribute may be inherited."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


def replace_in_os(name: str, function: Function) -> None:
    """Replace a function of `os`, also in the sets that say which options it supports."""
    # A static method stays unbound if a class stores it, just as the built-in function does.
    replacement = staticmethod(functools.wraps(getattr(os, name))(functools.partial(function)))
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if getattr(os, name) in able:
            able.add(replacement)
    setattr(os, name, replacement)
