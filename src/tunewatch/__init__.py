"""A performance tracker for the LLM fine-tuning stack. Importing it does not import torch."""

from typing import TYPE_CHECKING, Any

from tunewatch.core.parameter import Size, Within
from tunewatch.core.status import Skip
from tunewatch.core.version import VERSION as __version__
from tunewatch.harness.benchmark import Benchmark, track_timing
from tunewatch.harness.step import Step

if TYPE_CHECKING:
    from tunewatch.analysis.change_points import ChangePoint, find_changes

__all__ = [
    "Benchmark",
    "ChangePoint",
    "Size",
    "Skip",
    "Step",
    "Within",
    "__version__",
    "find_changes",
    "track_timing",
]


def __getattr__(name: str) -> Any:
    """These need numpy, which takes longer to import than all the rest."""
    if name not in ("ChangePoint", "find_changes"):
        raise AttributeError(f"module 'tunewatch' has no attribute {name!r}")
    from tunewatch.analysis import change_points

    return getattr(change_points, name)
