"""Benchmark files that gpu_check.py copies into its projects."""
