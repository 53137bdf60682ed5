"""The benchmarks of gpu_check.py."""
