"""Sweeps, comparisons and the nightly job."""
