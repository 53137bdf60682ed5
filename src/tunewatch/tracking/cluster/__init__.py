"""Spread a command's work over Slurm jobs."""
