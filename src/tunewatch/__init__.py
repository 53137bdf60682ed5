"""A performance tracker for the LLM fine-tuning stack. Importing it does not import torch."""

from tunewatch.core.release import VERSION as __version__
from tunewatch.core.status import Skip
from tunewatch.harness.benchmark import Benchmark
from tunewatch.harness.step import Step

__all__ = ["Benchmark", "Skip", "Step", "__version__"]
