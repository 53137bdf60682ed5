"""Notice Triton kernels, which torch's dispatcher never sees."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.profiler import record_function

LAUNCH_PREFIX = "triton kernel "
# Every launch goes through one of these methods, in every release since 3.0.
_LAUNCHERS = (
    ("triton.runtime.jit", "JITFunction", "run"),
    ("triton.runtime.interpreter", "GridExecutor", "__call__"),
)


@contextlib.contextmanager
def watch_triton(notify: Callable[[str], None] | None = None) -> Iterator[list[str]]:
    """Collect the names of launched kernels, and show each to the profiler and to `notify`."""
    launched: list[str] = []

    def watched(run: Any) -> Any:
        def launch(kernel: Any, *args: object, **kwargs: object) -> object:
            launched.append(kernel.fn.__name__)
            if notify:
                notify(kernel.fn.__name__)
            with record_function(LAUNCH_PREFIX + kernel.fn.__name__):
                return run(kernel, *args, **kwargs)

        return launch

    with contextlib.ExitStack() as restore:
        for module, name, method in _LAUNCHERS:
            if launcher := getattr(sys.modules.get(module), name, None):
                original = getattr(launcher, method)
                restore.callback(setattr, launcher, method, original)
                setattr(launcher, method, watched(original))
        yield launched
