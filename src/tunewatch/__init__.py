"""A performance tracker for the LLM fine-tuning stack. Importing it does not import torch."""

from tunewatch.core.parameter import Size, Within
from tunewatch.core.release import VERSION as __version__
from tunewatch.core.status import Skip
from tunewatch.harness.benchmark import Benchmark, track_timing
from tunewatch.harness.step import Step

__all__ = ["Benchmark", "Size", "Skip", "Step", "Within", "__version__", "track_timing"]
