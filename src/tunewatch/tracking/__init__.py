"""Sweeps, comparisons, blame and the nightly job."""
