"""Write and read records."""

from tunewatch.history.journal import Journal
from tunewatch.history.store import History

__all__ = ["History", "Journal"]
