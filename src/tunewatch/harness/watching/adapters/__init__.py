"""One adapter for each kind of trainer, to report what torch's hooks cannot see.

The adapters are installed before torch is imported, since the trainer may be what imports torch.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tunewatch.harness.watching.patches import Function

if TYPE_CHECKING:
    from tunewatch.harness.watching.watcher import Watcher

GetWatcher = Callable[[], "Watcher"]


def outside_training(get_watcher: GetWatcher, saves: bool, method: Function) -> Function:
    """Wrap a trainer's method that evaluates or `saves`, to keep it out of the steps' costs."""

    @functools.wraps(method)
    def watched(*arguments: Any, **options: Any) -> Any:
        watcher = get_watcher()
        watcher.ending.has_saved |= saves
        with watcher.outside_training():
            return method(*arguments, **options)

    return watched
