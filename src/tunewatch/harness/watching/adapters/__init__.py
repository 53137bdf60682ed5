"""One adapter for each trainer that knows what torch's hooks cannot see.

They are put in place before torch is imported, since a trainer may be what imports it.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunewatch.harness.watching.watcher import Watcher

Function = Callable[..., Any]
GetWatcher = Callable[[], "Watcher"]


def outside_training(get_watcher: GetWatcher, saves: bool, method: Function) -> Function:
    """Wrap a trainer's method that evaluates or `saves`."""

    @functools.wraps(method)
    def watched(*arguments: Any, **options: Any) -> Any:
        watcher = get_watcher()
        watcher.ending.has_saved |= saves
        with watcher.outside_training():
            return method(*arguments, **options)

    return watched
