"""Write and read records."""

from tunewatch.history.store import History

__all__ = ["History"]
